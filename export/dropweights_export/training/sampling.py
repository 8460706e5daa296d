"""A part of the data as tensors, and the order in which an epoch reads it."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from dropweights_export.training.partition import Partition
from dropweights_export.training.run import Part

Labelled = tuple[Tensor, Tensor]
"""Pixels, [samples, channels, size, size], and their truth, [samples, ...]."""


def draw(parts: Partition, part: Part, device: torch.device) -> Labelled:
    """Whole images, or crops that follow PyTorch's seed."""
    samples = [
        sample
        for row in parts.rows(part)
        for sample in parts.objective.samples(parts.pixels[row], parts.truths[row])
    ]
    pixels, truth = (torch.from_numpy(np.array(it)) for it in zip(*samples, strict=True))
    return pixels.to(device), truth.to(device)


def site_weights(parts: Partition, balance: float, group_balance: float = 0) -> Tensor:
    """How often an epoch reads each training sample, on average.

    Within a class, a site's share goes with its size to the power 1 − `balance`. Each class keeps
    its own share of the epoch, so that the probabilities are not skewed. Then a group's share
    goes with its size to the power 1 − `group_balance`, which moves the epoch towards the
    population that a certificate counts: one image of each patient.
    """
    cells = [(parts.images[row].label, parts.sites[row]) for row in parts.rows("train")]
    sizes, labels = Counter(cells), np.array([label for label, _ in cells])
    weights = np.array([sizes[cell] ** -balance for cell in cells], np.float64)
    weights *= np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]
    groups = np.array([parts.images[row].group for row in parts.rows("train")])
    weights /= np.bincount(groups)[groups] ** group_balance
    return torch.from_numpy(weights / weights.mean()).repeat_interleave(
        parts.objective.samples_per_image
    )


def epoch_order(weights: Tensor) -> Tensor:
    """Shuffled indices, each as often as its weight says, rounded up or down at random."""
    order = torch.randperm(len(weights))
    if torch.allclose(weights, torch.ones_like(weights)):
        return order
    points = torch.randperm(len(weights)) + torch.rand(1, dtype=weights.dtype)
    return order[torch.searchsorted(weights[order].cumsum(0)[:-1], points)]
