"""Fitting the novelty check, from familiar images alone."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.covariance import OAS
from sklearn.model_selection import GroupKFold

from dropweights.uncertainty.measures import Floats
from dropweights.uncertainty.novelty import Novelty

FOLDS = 5
MOST_CLUSTERS = 8
IMAGES_PER_CLUSTER = 80
SMALLEST_CLUSTER = 5
"""Fewer images are outliers, and their centre would come close to describing one of them."""
RIDGE = 0.05
"""This share of the mean variance is added in every direction. A new scanner moves the quietest
directions most, and without it would look as strange as a wrong kind of image."""


def fit_novelty(features: Floats, groups: NDArray[np.int64], flagged: float) -> Novelty:
    """A check that flags about the share `flagged` of new images like these.

    `features` is [images, features]. The scale comes from groups that are held out in turn,
    since an image lies closer to clusters that were fitted on it. Every group has the same weight
    in the clusters, so that a few patients with many slices do not make them narrow.
    """
    clusters = int(np.clip(len(features) // IMAGES_PER_CLUSTER, 1, MOST_CLUSTERS))
    folds = GroupKFold(min(FOLDS, len(np.unique(groups)))).split(features, groups=groups)
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / sizes[index]
    distances = [
        _mixture(features[rest], weights[rest], clusters).score(features[out])
        for rest, out in folds
    ]
    limit = np.quantile(np.concatenate(distances), 1 - flagged)
    whole = _mixture(features, weights, clusters)
    return replace(whole, whitening=whole.whitening / np.float32(limit))


def _mixture(features: Floats, weights: Floats, clusters: int) -> Novelty:
    """One Gaussian around scans of several views and scanners would cover much else too."""
    # After a ReLU, 0 is silence and ratios matter. Where values have a sign, 0 is nothing special,
    # so the unit is large enough to keep the scale linear.
    signed = (features.min(axis=0) < 0).mean() > 0.25
    unit = np.float32(10 if signed else 0.2) * np.abs(features).mean() + np.float32(1e-12)
    values = np.arcsinh(features.astype(np.float64) / unit)
    centre = np.average(values, 0, weights)
    spread = np.sqrt(np.average((values - centre) ** 2, 0, weights))
    # A channel that never varies in training must count when it does, but not infinitely.
    spread = np.maximum(spread, 1e-2 * spread.mean() + 1e-6)
    standard = (values - centre) / spread

    means = KMeans(clusters, n_init=1, random_state=0).fit(standard, sample_weight=weights)
    labels, width = means.labels_, standard.shape[1]
    offsets = standard - means.cluster_centers_[labels]
    weighted = offsets * np.sqrt(weights / weights.mean())[:, None]
    pooled = OAS(store_precision=False, assume_centered=True).fit(weighted).covariance_
    pooled += RIDGE * pooled.diagonal().mean() * np.eye(width)
    parts = [np.flatnonzero(labels == label) for label in range(clusters)]
    centres, whitening = [], []
    for rows in [it for it in parts if len(it) >= SMALLEST_CLUSTER] or [np.arange(len(labels))]:
        # A cluster's own covariance counts for more, the more images it has per feature.
        part, shares = standard[rows], weights[rows]
        images = shares.sum() ** 2 / (shares**2).sum()
        own, covariance = images / (images + width / 2), np.cov(part.T, bias=True, aweights=shares)
        variances, axes = np.linalg.eigh(own * covariance + (1 - own) * pooled)
        centres.append(centre + spread * np.average(part, 0, shares))
        whitening.append(axes / np.sqrt(np.maximum(variances, 1e-6)) / spread[:, None])
    return Novelty(*(np.array(values, np.float32) for values in (unit, centres, whitening)))
