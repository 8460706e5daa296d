"""Temperature scaling (Guo et al. 2017) of an ensemble's passes."""

import numpy as np
from numpy.typing import NDArray

from dropweights.uncertainty.measures import softmax

BOUNDS = (0.25, 8.0)
SIGNIFICANT_GAIN = 1.92
"""Log-likelihood, in nats, that one parameter gains by luck alone one time in twenty."""


def fit_temperature(
    logits: NDArray[np.floating], truth: NDArray[np.int64], current: float = 1.0
) -> float:
    """The temperature that best fits the mean probabilities, or `current` if it is no clear gain.

    `logits` is [cases, members, passes, classes] and `truth` [cases].
    """
    from scipy.optimize import minimize_scalar  # Serving need not load SciPy.

    def loss(log_temperature: float) -> float:
        mean = softmax(logits, np.exp(log_temperature)).mean(axis=(1, 2))
        return -float(np.log(np.maximum(mean[np.arange(len(truth)), truth], 1e-300)).sum())

    best = minimize_scalar(loss, bounds=np.log(BOUNDS), method="bounded")
    return float(np.exp(best.x)) if loss(np.log(current)) - best.fun > SIGNIFICANT_GAIN else current
