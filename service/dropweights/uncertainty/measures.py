"""Uncertainty measures from the passes of an ensemble (Ghoshal et al. 2020)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
"""float64, except for the maps of a segmentation, which are float32."""
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]

MeasureName = Literal[
    "entropy",
    "expected_entropy",
    "mutual_information",
    "mutual_information_jackknife",
    "aleatoric",
    "epistemic",
]

PER_CLASS = ("probabilities", "standard_deviation", "standard_error")


@dataclass(frozen=True)
class Measures:
    """Those in `PER_CLASS` are [..., classes]; the others are [...], entropies in nats."""

    probabilities: Floats
    standard_deviation: Floats
    standard_error: Floats
    entropy: Floats
    expected_entropy: Floats
    mutual_information: Floats
    mutual_information_jackknife: Floats
    aleatoric: Floats
    epistemic: Floats

    def __getitem__(self, name: MeasureName) -> Floats:
        scores: Floats = getattr(self, name)
        return scores


def softmax(
    logits: NDArray[np.floating], temperature: float = 1.0, dtype: type = np.float64
) -> Floats:
    """Probabilities over the last axis. Importing SciPy's costs more than a run."""
    with np.errstate(invalid="ignore"):
        scaled = np.divide(logits, temperature, dtype=dtype)
        scaled -= scaled.max(axis=-1, keepdims=True)
        weights: Floats = np.exp(scaled, out=scaled)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def measure(p: Floats) -> Measures:
    """Every measure of `p`, which is [..., members, passes, classes], in its own precision."""
    members, passes, classes = p.shape[-3:]
    if passes < 2:
        raise ValueError("the Jackknife needs at least 2 passes per member")
    count = members * passes

    member_mean = p.sum(axis=-2, keepdims=True) / passes
    mean = member_mean.sum(axis=-3, keepdims=True) / members
    within = p - member_mean
    squares = _summed_squares(within)
    deviation = np.sqrt((squares if members == 1 else _summed_squares(p - mean)) / count)
    error = np.sqrt(squares / (passes * (passes - 1)))

    entropy = _summed_entropy(mean)
    expected = _summed_entropy(p) / count
    # Passes are stratified by member, so each is left out of its own member's mean only.
    within /= members * (passes - 1)
    left_out = np.maximum(np.subtract(mean, within, out=within), 0, out=within)
    corrected = entropy + (passes - 1) * (members * entropy - _summed_entropy(left_out) / passes)

    return Measures(
        probabilities=mean[..., 0, 0, :],
        standard_deviation=deviation,
        standard_error=error / members,
        entropy=entropy,
        expected_entropy=expected,
        mutual_information=np.maximum(entropy - expected, 0),
        mutual_information_jackknife=np.minimum(
            np.maximum(corrected - expected, 0), math.log(classes)
        ),
        aleatoric=np.einsum("...mtc,...mtc->...", p, 1 - p) / count,
        epistemic=deviation.sum(axis=-1) / classes,
    )


def _summed_squares(deviations: Floats) -> Floats:
    """[..., members, passes, classes] to [..., classes]."""
    total: Floats = np.einsum("...mtc,...mtc->...c", deviations, deviations)
    return total


def _summed_entropy(p: Floats) -> Floats:
    """The sum over members and passes of each distribution's entropy, with 0·log 0 = 0."""
    logs = p + np.finfo(p.dtype).tiny
    total: Floats = 0 - np.einsum("...mtc,...mtc->...", p, np.log(logs, out=logs))  # Not −0.
    return total
