"""What the predictor needs from whatever runs a bound graph."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dropweights.imaging.preprocessing import Pixels

INPUT_NAME = "pixels"
OUTPUT_NAMES = ("logits", "features", "fingerprint")


@dataclass(frozen=True, slots=True)
class Outputs:
    """[batch, members, passes, classes], [batch, features] and [batch, 1]."""

    logits: NDArray[np.float32]
    features: NDArray[np.float32]
    fingerprint: NDArray[np.int64]


class Backend(Protocol):
    """Runs one version of one model. It may be called from several threads at once."""

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        """All passes for a batch. `timeout` is the seconds that the caller will still wait."""
        ...


class Check(Protocol):
    """A release's tests of a backend. Each raises `ReleaseError` if the backend fails it."""

    def weights(self, outputs: Outputs) -> Outputs: ...

    def canary(self, backend: Backend, timeout: float | None = None) -> None: ...
