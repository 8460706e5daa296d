"""Scores of probabilities, and of how well an uncertainty ranks errors. NaN means undefined.

`probabilities` and `deviation` are [images, classes]; every other array is [images]. A `truth` of
−1 is a label outside the classes, to which the model gives a probability of 0.
"""

import numpy as np
from scipy import stats
from sklearn import metrics

from dropweights.uncertainty.measures import Flags, Floats, Indices

BINS = 15
LEAST_PROBABILITY = 2.0**-52
_SHUFFLES = 20


def nlpd(probabilities: Floats, truth: Indices) -> float:
    """Mean −log p[true] in nats (Ghoshal et al. 2020, eq. 32), with p at least 2⁻⁵²."""
    return float(-np.log(_of_truth(probabilities, truth).clip(LEAST_PROBABILITY)).mean())


def brier(probabilities: Floats, truth: Indices) -> float:
    """Squared error against the one-hot label, summed over classes: 0 to 2."""
    squares = np.square(_one_hot(truth, probabilities.shape[1]) - probabilities).sum(axis=1)
    return float(np.mean(squares + (truth < 0)))


def rmse(probabilities: Floats, truth: Indices) -> float:
    """Root of the squared error against the one-hot label, averaged over images and classes."""
    return float(np.sqrt(brier(probabilities, truth) / probabilities.shape[1]))


def crps(probabilities: Floats, deviation: Floats, truth: Indices) -> float:
    """Mean CRPS of a Gaussian per class against the one-hot label (eq. 35, in closed form)."""
    gap = _one_hot(truth, probabilities.shape[1]) - probabilities
    # The floor keeps z² finite, and leaves the limit for no spread: the absolute error.
    spread = np.maximum(deviation, 1e-100)
    z = gap / spread
    scores = gap * (2 * stats.norm.cdf(z) - 1) + spread * (2 * stats.norm.pdf(z) - np.pi**-0.5)
    return float(scores.mean() + (truth < 0).sum() / scores.size)


def confidence_bins(probabilities: Floats) -> Indices:
    """Which of `BINS` equal bins holds each image's top probability."""
    bins: Indices = np.minimum(probabilities.max(axis=1) * BINS, BINS - 1).astype(np.int64)
    return bins


def ece(probabilities: Floats, truth: Indices) -> float:
    """Expected calibration error of the most probable class (Guo et al. 2017)."""
    gaps = (probabilities.argmax(axis=1) == truth) - probabilities.max(axis=1)
    return float(np.abs(np.bincount(confidence_bins(probabilities), gaps)).sum() / len(truth))


def errors_among_surest(uncertainty: Floats, wrong: Flags) -> Floats:
    """Errors among the k surest images for k = 0..n, averaged over the orders of ties."""
    _, level, sizes = np.unique(uncertainty, return_inverse=True, return_counts=True)
    kept, errors = np.r_[0, sizes.cumsum()], np.r_[0, np.bincount(level, wrong).cumsum()]
    return np.interp(np.arange(len(wrong) + 1), kept, errors)


def aurc(uncertainty: Floats, wrong: Flags) -> float:
    """Area under the risk–coverage curve: the mean over k of the k surest images' error rate."""
    errors = errors_among_surest(uncertainty, wrong)[1:]
    return float(np.mean(errors / np.arange(1, len(wrong) + 1)))


def auroc(uncertainty: Floats, wrong: Flags) -> float:
    """The chance that a wrong answer is more uncertain than a right one."""
    if wrong.all() or not wrong.any():
        return np.nan
    return float(metrics.roc_auc_score(wrong, uncertainty))


def spearman(x: Floats, y: Floats) -> float:
    return float(stats.spearmanr(x, y).statistic) if np.ptp(x) and np.ptp(y) else np.nan


def rank_correlation(uncertainty: Floats, probabilities: Floats, truth: Indices) -> float:
    """Spearman's ρ between uncertainty and the error 1 − p[true] (Ghoshal and Tucker, §6.4)."""
    return spearman(uncertainty, 1 - _of_truth(probabilities, truth))


def shuffled_correlation(
    uncertainty: Floats, probabilities: Floats, truth: Indices, seed: int
) -> float:
    """The control for `rank_correlation`: its mean over shuffles of the labels."""
    random = np.random.default_rng(seed)
    shuffles = (random.permutation(truth) for _ in range(_SHUFFLES))
    return float(np.mean([rank_correlation(uncertainty, probabilities, s) for s in shuffles]))


def _of_truth(probabilities: Floats, truth: Indices) -> Floats:
    return np.where(truth < 0, 0, probabilities[np.arange(len(truth)), truth])


def _one_hot(truth: Indices, classes: int) -> Floats:
    return np.equal.outer(truth, np.arange(classes)).astype(np.float64)
