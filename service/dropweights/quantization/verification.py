"""The checks that a lower precision must pass before it becomes a release."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from dropweights.backends.protocol import Backend
from dropweights.errors import ReleaseError
from dropweights.graph.verification import TOLERANCE
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.canary import disagreement
from dropweights.release.manifest import Precision

TOLERANCES: dict[Precision, float] = {"fp32": TOLERANCE, "fp16": 1e-2, "int8": 3e-2}
"""A GPU rounds every fp16 value, where a CPU keeps most in fp32. In int8, a rounding that falls
the other way on another processor moves a value by a whole step."""

CHANGED_LABELS = 0.01
"""The share of validation labels that a lower precision may change."""


def verify_precision(
    precision: Precision, lowered: Backend, exact: Backend, validation: Iterable[Pixels]
) -> None:
    """Raise if `lowered` changes too many of `exact`'s labels, or lets batches sway answers."""
    refusal = f"export refused: {precision}"
    changed = total = 0
    for pixels in validation:
        outputs = lowered.run(pixels)
        if not (np.isfinite(outputs.logits).all() and np.isfinite(outputs.features).all()):
            raise ReleaseError(f"{refusal} overflows; choose --precision fp32")
        if _depends_on_batch(lowered, pixels, outputs.logits, TOLERANCES[precision]):
            raise ReleaseError(
                f"{refusal} lets an image's answer depend on its batch; choose --precision fp32"
            )
        differs = _labels(outputs.logits) != _labels(exact.run(pixels).logits)
        changed, total = changed + int(differs.sum()), total + differs.size
    if changed > CHANGED_LABELS * total:
        raise ReleaseError(
            f"{refusal} changes {changed} of {total} validation labels, and at most "
            f"{CHANGED_LABELS:.0%} may change; choose --precision fp32"
        )


def _depends_on_batch(
    backend: Backend, pixels: Pixels, logits: NDArray[np.float32], tolerance: float
) -> bool:
    """Alone, an image may be rounded differently. Among other images as many, it may not."""
    others = pixels.copy()
    peak = 255 if pixels.dtype == np.uint8 else 2 * np.abs(pixels).max()
    others[1:] = peak * (np.indices(pixels.shape[1:]).sum(axis=0) % 2)
    alone, among_others = (backend.run(batch).logits[0] for batch in (pixels[:1], others))
    return not (
        disagreement(alone, logits[0]) <= tolerance
        and disagreement(among_others, logits[0]) <= TOLERANCE
    )


def _labels(logits: NDArray[np.float32]) -> NDArray[np.int64]:
    """One per image, or one per pixel where the logits have spatial axes."""
    return np.asarray(softmax(logits, axis=3).mean(axis=(1, 2)).argmax(axis=1))
