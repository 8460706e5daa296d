"""A site that reads `monitor` after every label."""

import numpy as np
from numpy.random import Generator

from dropweights.monitoring.feedback.checks import WHOLE_SHARE, month_shares
from dropweights.uncertainty.confidence_sequence import lower_bound
from dropweights.uncertainty.measures import Floats

DELTA = 0.05
LABELS_A_MONTH = 200


def labels_until_broken(
    random: Generator, risk: float, limit: float, runs: int, labels: int, share: float = 1
) -> Floats:
    """For each run; infinite if it never is. The limit has this `share` of δ."""
    wrong, months = random.random((runs, labels)) < risk, labels // LABELS_A_MONTH

    def fewest_errors(count: int, level: Floats | float) -> Floats:
        """[..., count]: what breaks the limit after each number of labels."""
        cases = np.arange(1, count + 1)
        safe = np.zeros(np.broadcast_shapes(np.shape(level), cases.shape))
        for step in 2 ** np.arange(count.bit_length())[::-1]:
            errors = np.minimum(safe + step, cases)
            safe = np.where(lower_bound(errors, cases, DELTA * share * level) > limit, safe, errors)
        return safe + 1

    broken = wrong.cumsum(axis=1) >= fewest_errors(labels, WHOLE_SHARE)
    monthly = fewest_errors(LABELS_A_MONTH, np.reshape(month_shares(months), (-1, 1)))
    broken |= (wrong.reshape(runs, months, -1).cumsum(axis=2) >= monthly).reshape(runs, -1)
    return np.where(broken.any(axis=1), broken.argmax(axis=1) + 1, np.inf)
