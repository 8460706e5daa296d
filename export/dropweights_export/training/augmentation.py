"""Random changes to a batch of training images, on the device that trains."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from dropweights_export.recipes.schema import Augmentation
from dropweights_export.training.scanner_effects import smooth_noise, vary_scanner

_MOVES = {"flip", "flip_vertical", "quarter_turns", "rotation", "zoom", "shift", "shear", "warp"}


def augment(pixels: Tensor, truth: Tensor, settings: Augmentation) -> tuple[Tensor, Tensor]:
    """[batch, channels, size, size] from 0 to 255, to floats on about the same scale.

    `truth` is [batch, classes] and left alone, or has the spatial axes and moves with the image.
    """

    def uniform(limit: float, *shape: int) -> Tensor:
        return (torch.rand(len(pixels), *shape, device=pixels.device) * 2 - 1) * limit

    images = pixels / 255
    if any(settings.model_dump(include=_MOVES).values()):
        angle = uniform(math.radians(settings.rotation))
        if settings.quarter_turns:
            angle += uniform(2).floor() * (math.pi / 2)
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        scale = (uniform(settings.zoom, 1, 1) + uniform(settings.zoom / 2, 1, 2)).exp()
        if settings.flip:
            scale[:, 0, 0] *= torch.where(uniform(1) < 0, -1, 1)
        if settings.flip_vertical:
            scale[:, 0, 1] *= torch.where(uniform(1) < 0, -1, 1)
        if settings.shear:
            turn[:, :, 1] += turn[:, :, 0] * uniform(settings.shear, 1)
        # The sampling grid spans -1 to 1, so a share of the image is twice that in its units.
        affine = torch.cat([turn * scale, uniform(2 * settings.shift, 2, 1)], dim=2)
        grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
        if settings.warp:
            field = smooth_noise(images, channels=2, cells=5).movedim(1, -1)
            grid = grid + field * uniform(2 * settings.warp, 1, 1, 1)
        # A whole scan lies on black, but a crop's surroundings look like the crop.
        padding = "zeros" if truth.ndim == 2 else "reflection"
        move = partial(functional.grid_sample, grid=grid, padding_mode=padding, align_corners=False)
        images, truth = move(images), truth if truth.ndim == 2 else move(truth)
    if settings.gamma:
        exponent = uniform(settings.gamma, 1, 1, 1).exp()
        images = (images.clamp_min(1e-6).log() * exponent).exp()
    images = vary_scanner(images, settings)
    return images * (255 * uniform(settings.brightness, 1, 1, 1).exp()), truth
