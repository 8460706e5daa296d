"""Made-up answers with known counts, for tests that need no model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dropweights.calibration.collection import Observed
from dropweights.datasets.examples import Example
from dropweights.evaluation.evaluators import evaluator_of
from dropweights.evaluation.levels import read_levels
from dropweights.evaluation.scoring import Scored
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.policy.decision import Decisions
from dropweights.release.manifest import Certificate, CertifiedRisk, Manifest, Target
from dropweights.tasks.registry import task_of

ROOT = Path("/private-folder/data")


def answers(images=200, wrong=0, referred=0, classes=("a", "b"), per_group=1, absent=0, invalid=0):
    """The first `wrong` images are wrong, and the last `referred` are referred.

    The last `absent` classes have no image, and the first `invalid` images no valid score.
    """
    index, count = np.arange(images), len(classes)
    truth = index % (count - absent)
    predicted = (truth + (index < wrong)) % count
    random = np.random.default_rng(0)
    logits = random.uniform(2, 7, (images, 1, 1, 1)) * np.eye(count)[predicted][:, None, None]
    logits[:invalid] = np.nan
    accepted = index < images - referred
    examples = [
        Example(ROOT / f"{classes[t]}/{i}.png", classes[t], f"MRN{i // per_group}", "test")
        for i, t in enumerate(truth)
    ]
    arrays = {
        "truth": truth,
        "logits": logits + 0.3 * random.normal(size=(images, 2, 6, count)),
        "hashes": random.integers(2**63, size=(images, 2), dtype=np.uint64),
    }
    task = task_of(manifest(classes))
    assessment = task.assess(arrays)
    reasons = [[[] if ok else ["uncertain"]] for ok in accepted]
    reasons[:invalid] = [[["non_finite"]]] * invalid
    return Scored(
        manifest(classes),
        "0" * 64,
        Observed(examples, [None] * images, arrays, []),
        Decisions(assessment, np.zeros(images), [None] * images, assessment.scores, reasons),
        task.outcomes(arrays, assessment),
        seen=np.zeros(images, bool),
    )


def manifest(classes=("a", "b"), threshold=0.3, miss_caps=None, **fields):
    caps = miss_caps or {}
    risks = [CertifiedRisk(kind="miss", of=name, limit=cap) for name, cap in caps.items()]
    risks = [CertifiedRisk(kind="selective", limit=0.05), *risks] if threshold else []
    return Manifest(
        name="made-up",
        version=1,
        classes=classes,
        preprocessing=Preprocessing(size=16),
        members=2,
        passes=6,
        masked_layers=(),
        mask_seed=0,
        tolerance=0.1,
        certificate=Certificate(target=Target(miss_caps=caps), threshold=threshold, risks=risks),
        **fields,
    )


def view(scored, *settings, by=(), against=None, **fields):
    """Settings, if there are any, replace the release's manifest."""
    if settings or fields:
        scored = replace(scored, manifest=manifest(*settings, **fields))
    levels = {column: read_levels(scored.examples, column) for column in by}
    return evaluator_of(scored.manifest).present(scored, ROOT, levels, against)


def results(*arguments, **keywords):
    return view(*arguments, **keywords).results
