"""Made-up answers with known counts, for tests that need no model."""

from pathlib import Path

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.evaluation.classification import analyse
from dropweights.evaluation.scoring import Scored
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.manifest import Certificate, Manifest, Target
from dropweights.uncertainty.measures import softmax

ROOT = Path("/private-folder/data")


def answers(images=200, wrong=0, referred=0, classes=("a", "b"), per_group=1):
    """The first `wrong` images are wrong, and the last `referred` are referred."""
    index, count = np.arange(images), len(classes)
    truth = index % count
    predicted = (truth + (index < wrong)) % count
    random = np.random.default_rng(0)
    logits = random.uniform(2, 7, (images, 1, 1, 1)) * np.eye(count)[predicted][:, None, None]
    accepted = index < images - referred
    return Scored(
        examples=[
            Example(ROOT / f"{classes[t]}/{i}.png", classes[t], f"MRN{i // per_group}", "test")
            for i, t in enumerate(truth)
        ],
        failures=[],
        truth=truth,
        samples=softmax(logits + random.normal(size=(images, 2, 6, count))),
        predicted=predicted,
        reasons=[[] if ok else ["uncertain"] for ok in accepted],
        accepted=accepted,
        novelty=np.zeros(images),
        seen=np.zeros(images, bool),
    )


def results(scored, classes=("a", "b"), threshold=0.3, miss_caps=None, **fields):
    manifest = Manifest(
        name="made-up",
        version=1,
        classes=classes,
        preprocessing=Preprocessing(size=16),
        members=2,
        passes=6,
        masked_layers=(),
        mask_seed=0,
        tolerance=0.1,
        certificate=Certificate(target=Target(miss_caps=miss_caps or {}), threshold=threshold),
        **fields,
    )
    return analyse(manifest, scored, ROOT)
