"""Simulated logits, put through the real policy."""

from types import SimpleNamespace

import numpy as np

from dropweights.calibration.collection import Observed
from dropweights.datasets.examples import Example
from dropweights.evaluation.scoring import Scored
from dropweights.policy.decision import Policy
from dropweights.policy.fitting import fit, judge
from dropweights.release.manifest import Certificate, Target
from tests.evaluation.answers import ROOT, manifest

CLASSES = ("normal", "benign", "cancer")
FAMILIAR = SimpleNamespace(score=lambda features: np.zeros(len(features)))


def observed(truth, logits, per_group=1, seed=0, **columns):
    """`logits` is [images, classes]. A truth of −1 has the label `cancr`."""
    random, images = np.random.default_rng(seed), len(truth)
    examples = [
        Example(
            ROOT / f"{row}.png",
            (*CLASSES, "cancr")[truth[row]],
            f"MRN{row // per_group}",
            "test",
            columns={name: str(cells[row]) for name, cells in columns.items()},
        )
        for row in range(images)
    ]
    arrays = {
        "truth": np.asarray(truth),
        "logits": logits[:, None, None] + 0.1 * random.normal(size=(images, 2, 6, len(CLASSES))),
        "features": np.zeros((images, 1)),
        "hashes": random.integers(2**63, size=(images, 2), dtype=np.uint64),
    }
    return Observed(examples, [None] * images, arrays, [])


def patients(count, seed, skill=3.0, per_group=1, **columns):
    """`skill` is how far the true class's logit stands out, for all images or for each."""
    random = np.random.default_rng(seed)
    truth = random.integers(len(CLASSES), size=count * per_group)
    signal = np.reshape(skill, (-1, 1)) * np.eye(len(CLASSES))[truth]
    return observed(truth, signal + random.normal(size=signal.shape), per_group, seed, **columns)


def calibrated(data, **target):
    certificate = Certificate(target=Target(**target))
    draft = manifest(CLASSES).model_copy(update={"certificate": certificate})
    return fit(Policy(draft, FAMILIAR), patients(300, seed=99).sample, data.sample).manifest


def served(release, data, ineligible=()):
    decisions, outcomes = judge(Policy(release, FAMILIAR), data.sample)
    for row in ineligible:
        decisions.failed_rules[row], decisions.by_question[row] = "view", [["ineligible"]]
    seen = np.zeros(len(data.examples), bool)
    return Scored(release, "0" * 64, data, decisions, outcomes, seen)
