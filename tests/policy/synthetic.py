"""Policies and samples from made-up logits, for tests that need no network."""

import numpy as np

from dropweights.imaging.preprocessing import Preprocessing
from dropweights.policy.decision import Policy
from dropweights.policy.fitting import Sample
from dropweights.release.manifest import Certificate, Manifest, Target
from dropweights.uncertainty.cases import Cases
from dropweights.uncertainty.novelty import Novelty

BINARY = ("normal", "disease")
# An image's one feature is its novelty, near enough.
NOVELTY = Novelty(
    np.float32(1e3), np.zeros((1, 1), np.float32), np.full((1, 1, 1), 1e3, np.float32)
)


def policy(classes=BINARY, task=None, certificate=None, tiled=False, **target):
    manifest = Manifest(
        name="made-up",
        version=1,
        task=task or {"kind": "classification"},
        classes=classes,
        preprocessing=Preprocessing(rule="robust-tile-2" if tiled else "robust-resize-2", size=96),
        members=1,
        passes=2,
        masked_layers=(),
        mask_seed=0,
        tolerance=0.1,
        certificate=Certificate(target=Target(**target), **certificate or {}),
    )
    return Policy(manifest, NOVELTY)


def sample(logits, truth, rng, groups=None):
    """`logits` is [images, classes], or [images] for the second class's lead over the first."""
    logits = np.asarray(logits, float)
    logits = np.stack([0 * logits, logits], axis=1) if logits.ndim == 1 else logits
    count = len(logits)
    arrays = {
        "logits": logits[:, None, None].repeat(2, axis=2),
        "features": np.zeros((count, 1), np.float32),
        "truth": np.asarray(truth),
    }
    lots = rng.integers(2**64, size=count, dtype=np.uint64)
    return Sample(
        arrays, [None] * count, Cases(np.arange(count) if groups is None else groups, lots)
    )
