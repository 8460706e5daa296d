"""Fixing a release's temperature and certifying its threshold, from labelled images."""

from pathlib import Path

import numpy as np

from dropweights.assessment import Referrals, assess_logits, refer
from dropweights.calibration.collection import Observed
from dropweights.datasets.splits import draw_cases
from dropweights.errors import InputError
from dropweights.prediction import Task
from dropweights.release.manifest import Certificate, HeldOut, Manifest, Target
from dropweights.release.repository import open_version, versions
from dropweights.uncertainty.measures import Floats
from dropweights.uncertainty.novelty import Novelty
from dropweights.uncertainty.risk_control import (
    Flags,
    MissCap,
    cases_needed,
    certify,
    threshold_grid,
)
from dropweights.uncertainty.temperature import fit_temperature


def calibrate(
    manifest: Manifest, novelty: Novelty, tuning: Observed, certifying: Observed
) -> Manifest:
    """Answer the request in `manifest.certificate`: its target, data set and seed.

    Every choice is made on `tuning`. `certifying`, from other groups, is only counted.
    """
    request = manifest.certificate
    target, level = request.target, shared_delta(request.target)
    tuning = tuning.take(draw_cases(tuning.examples, request.seed))
    cases = draw_cases(certifying.examples, request.seed)

    if not manifest.segmenting:
        temperature = fit_temperature(tuning["logits"], tuning["truth"], manifest.temperature)
        manifest = manifest.model_copy(update={"temperature": temperature})
    tuning_scores = _judge(manifest, novelty, tuning)[0].ranking
    grid = threshold_grid(tuning_scores, len(cases), target.alpha, level)

    result, wrong = _judge(manifest, novelty, certifying)
    caps = {
        name: MissCap(certifying["truth"][cases] == manifest.classes.index(name), cap)
        for name, cap in target.miss_caps.items()
    }
    threshold = certify(
        result.ranking[cases], wrong[cases], grid, target.alpha, level, list(caps.values())
    )

    findings: dict[str, object] = {"cases": len(cases), "images": len(wrong)}
    if threshold is None:
        strictest = grid[0] if grid.size else -np.inf
        findings["shortfall"] = _shortfall(
            target, caps, wrong[cases], result.ranking[cases], strictest
        )
    else:
        accepted = result.ranking <= threshold
        findings |= {
            "threshold": threshold,
            "accepted": int(accepted[cases].sum()),
            "errors": int((accepted & wrong)[cases].sum()),
            "images_accepted": int(accepted.sum()),
            "image_errors": int((accepted & wrong).sum()),
        }
    certificate = Certificate.model_validate(request.model_dump() | findings)
    return manifest.model_copy(update={"certificate": certificate})


def keep_certified(manifest: Manifest, repository: Path, advice: str) -> None:
    """Refuse to outrank a certified version with one that refers every image.

    A server takes up the newest version whenever it restarts.
    """
    folder, certificate = repository / manifest.name, manifest.certificate
    if certificate.threshold is None and versions(folder):
        newest = open_version(folder)
        if newest.manifest.certificate.threshold is not None:
            raise InputError(
                f"cannot certify: {certificate.shortfall}. Nothing was written, and "
                f"{newest.folder} is still the newest version; {advice}"
            )


def held_out_result(
    manifest: Manifest, novelty: Novelty, observed: Observed, split: str
) -> HeldOut:
    """A split's row in the model card."""
    result, wrong = _judge(manifest, novelty, observed)
    accepted = result.accepted
    return HeldOut(
        split=split,
        images=len(wrong),
        correct=int((~wrong).sum()),
        accepted=int(accepted.sum()),
        accepted_wrong=int((accepted & wrong).sum()),
        unfamiliar=int((result.novelty > 1).sum()),
    )


def shared_delta(target: Target) -> float:
    """The level at which each of a target's guarantees is tested."""
    return target.delta / (1 + len(target.miss_caps))


def check_target(target: Target, classes: tuple[str, ...], task: Task) -> None:
    if task == "segmentation" and target != Target(alpha=target.alpha, delta=target.delta):
        raise InputError("a segmentation is ranked by expected Dice: give no measure, cap or cost")
    for name in (*target.miss_caps, *target.costs):
        if name not in classes:
            raise InputError(f"there is no class {name!r}; the classes are {', '.join(classes)}")


def _judge(manifest: Manifest, novelty: Novelty, observed: Observed) -> tuple[Referrals, Flags]:
    """What the release decides, and which of its answers are wrong."""
    if manifest.segmenting:
        scores, wrong = observed["scores"], observed["dice"] < manifest.segmenting.dice_floor
    else:
        result = assess_logits(manifest, observed["logits"])
        scores, wrong = result.scores, result.predicted != observed["truth"]
    return refer(manifest, scores, novelty.score(observed["features"]), observed.modalities), wrong


def _shortfall(
    target: Target, caps: dict[str, MissCap], wrong: Flags, scores: Floats, strictest: float
) -> str:
    """Which guarantees failed at the strictest threshold, and whether more cases could help."""
    accepted, level = scores <= strictest, shared_delta(target)
    claims = [("accepted cases", accepted, target.alpha)]
    claims += [(f"{name} cases", cap.members, cap.cap) for name, cap in caps.items()]
    faults = []
    for kind, members, rate in claims:
        found, count = int((wrong & accepted & members).sum()), int(members.sum())
        left = f"{found} error{'s' * (found != 1)} in {count} {kind}"
        if found > rate * count:
            least = cases_needed(rate, level)
            fewer = f"fewer errors and at least {least} cases" if count < least else "fewer errors"
            faults.append(f"{left}, where a limit of {100 * rate:g}% needs {fewer}")
        elif count < (needed := cases_needed(rate, level, found)):
            faults.append(f"{left}, where a limit of {100 * rate:g}% needs {needed} cases")
    total = f"{len(wrong)} cases in all"
    if barred := int((~np.isfinite(scores)).sum()):
        total += f", {barred} of them unfamiliar, of another modality or without a score"
    return f"the strictest threshold left {', and '.join(faults)} ({total})"
