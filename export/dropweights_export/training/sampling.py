"""A part of the data as tensors: whole images to classify, or random crops to segment."""

import numpy as np
import torch
from torch import Tensor

from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.partition import Partition
from dropweights_export.training.run import Part

Labelled = tuple[Tensor, Tensor]
"""Pixels, [images, channels, size, size], and class indices, [images] or [images, size, size]."""


def draw(parts: Partition, part: Part, recipe: Recipe, device: torch.device) -> Labelled:
    """Crops follow PyTorch's seed."""
    rows = [row for row, image in enumerate(parts.images) if image.part == part]
    if not recipe.segmentation:
        pixels = torch.from_numpy(np.array([parts.pixels[row] for row in rows]))
        return pixels.to(device), torch.tensor([parts.images[r].label for r in rows], device=device)

    size, crops = recipe.segmentation.crop, []
    for row in rows:
        planes = np.concatenate([parts.pixels[row], parts.masks[row][None]])
        planes = np.pad(
            planes, [(0, 0), *((0, max(0, size - n)) for n in planes.shape[1:])], "symmetric"
        )
        for _ in range(recipe.segmentation.crops):
            top, left = (int(torch.randint(n - size + 1, ())) for n in planes.shape[1:])
            crops.append(planes[:, top : top + size, left : left + size].copy())
    stacked = torch.from_numpy(np.array(crops)).to(device)
    return stacked[:, :-1], stacked[:, -1]
