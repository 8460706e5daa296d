"""From a graph and labelled images to a certified release. It needs no PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.collection import Observed, among, observe
from dropweights.calibration.site_data import choose_tuning
from dropweights.datasets.examples import Example
from dropweights.datasets.names import one_spelling
from dropweights.errors import InputError
from dropweights.policy.decision import Policy
from dropweights.policy.fitting import fit, judge
from dropweights.release.binding import Graphs
from dropweights.release.manifest import HeldOut, Manifest
from dropweights.release.repository import open_version, versions
from dropweights.release.store import Reference, Release, Seen
from dropweights.release.writer import Contents, check_may_follow, write_release
from dropweights.tasks.base import any_wrong
from dropweights.uncertainty.novelty import Novelty

Role = Literal["train", "validation", "calibration", "undivided"]
"""Validation images tune, and calibration images certify. Undivided ones are split into both."""

_NO_HASHES = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Images:
    """Labelled images by their role, and splits that are only `reported` on.

    The novelty check is fitted on the `familiar` roles, and may flag the share `unfamiliar`.
    `earlier` is what the weights had seen before these images.
    """

    roles: Mapping[Role, Sequence[Example]]
    familiar: tuple[Role, ...] = ()
    unfamiliar: float = 0.015
    reported: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    earlier: Seen = field(default_factory=lambda: Seen(_NO_HASHES, _NO_HASHES))

    def of(self, role: Role) -> list[Example]:
        """In order of path, so that not even rounding depends on the order of a manifest's rows."""
        return sorted(self.roles.get(role, ()), key=lambda it: (it.path, it.frame or 0))


def build_release(
    draft: Manifest,
    graphs: Graphs,
    images: Images,
    repository: Path,
    *,
    novelty: Novelty | None = None,
    if_uncertified: str | None = "export this one under another name or to another folder",
) -> Release:
    """Certify what the draft's certificate asks for, and write the model's next version.

    A `novelty` check that is given is kept. A version that refers everything does not outrank a
    certified one; `if_uncertified` is the advice then given, and None allows it.
    """
    check_may_follow(repository, draft)
    backend = EmbeddedBackend(graphs.bound)
    observed = {
        role: observe(backend.run, draft, images.of(role)).whole()
        for role in images.roles
        if images.roles[role]
    }
    if site := observed.pop("undivided", None):
        tunes = choose_tuning(site.examples, site["hashes"], images.earlier.trained, draft)
        observed |= {"validation": site.take(tunes), "calibration": site.take(~tunes)}
    familiar = [observed[role] for role in images.familiar]
    others = [part for role, part in observed.items() if role not in images.familiar]
    seen = Seen(
        _joined(images.earlier.trained, familiar), _joined(images.earlier.calibrated, others)
    )

    draft_policy = Policy(draft, novelty or _fit_novelty(familiar, images.unfamiliar))
    policy = fit(draft_policy, observed["validation"].sample, observed["calibration"].sample)
    if if_uncertified:
        keep_certified(policy.manifest, repository, if_uncertified)

    held_out = list[HeldOut]()
    for split, examples in images.reported.items():
        found = observe(backend.run, draft, examples).whole()
        held_out += _held_out(policy, found.take(~among(found["hashes"], seen.all)), split)
    manifest = policy.manifest.model_copy(update={"held_out": tuple(held_out)})
    reference = _reference(policy, observed["calibration"])
    contents = Contents(graphs, backend, policy.novelty, seen, reference)
    return write_release(repository, manifest, contents)


def _joined(earlier: NDArray[np.uint64], parts: Sequence[Observed]) -> NDArray[np.uint64]:
    return np.unique(np.concatenate([earlier, *(part["hashes"].ravel() for part in parts)]))


def _fit_novelty(parts: Sequence[Observed], unfamiliar: float) -> Novelty:
    from dropweights.uncertainty.novelty_fitting import fit_novelty  # scikit-learn loads slowly.

    groups = [part.sample.cases.groups * len(parts) + index for index, part in enumerate(parts)]
    features = np.concatenate([part["features"] for part in parts])
    return fit_novelty(features, np.concatenate(groups), unfamiliar)


def keep_certified(manifest: Manifest, repository: Path, advice: str) -> None:
    """A server takes up the newest version whenever it restarts."""
    folder, certificate = repository / manifest.name, manifest.certificate
    if not certificate.certified and versions(folder):
        newest = open_version(folder)
        before = newest.manifest.for_series() if certificate.per_series else newest.manifest
        if before.certificate.certified:
            raise InputError(
                f"cannot certify: {certificate.shortfall}. Nothing was written, and "
                f"{newest.folder} is still the newest version; {advice}"
            )


def _held_out(policy: Policy, observed: Observed, split: str) -> Iterator[HeldOut]:
    """A split's rows in the model card: the whole of it, and then each of its sites."""
    if not observed.examples:
        return
    decisions, outcomes = judge(policy, observed.sample)
    accepted, wrong = decisions.accepted, any_wrong(outcomes)
    sites = one_spelling(example.columns.get("site", "") for example in observed.examples)
    for site in [None, *sorted(set(sites) - {""})]:
        rows = np.array([site in (None, each) for each in sites])
        yield HeldOut(
            split=split,
            site=site,
            images=int(rows.sum()),
            correct=int((~wrong)[rows].sum()),
            accepted=int(accepted[rows].sum()),
            accepted_wrong=int((accepted & wrong)[rows].sum()),
            unfamiliar=int((decisions.novelty > 1)[rows].sum()),
        )


def _reference(policy: Policy, observed: Observed) -> Reference:
    decisions = judge(policy, observed.sample)[0]
    cases = observed.sample.cases.draw(decisions.eligible)
    cases = cases[np.argsort(decisions.novelty[cases])]  # So that no row points to an image's hash.
    scores = decisions.assessment.scores.max(axis=1)
    scanners = np.array([it.scanner_hash if it else 0 for it in observed.headers], np.uint64)
    return Reference(decisions.novelty[cases], scores[cases], scanners[cases])
