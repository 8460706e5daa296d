"""Random changes to a batch of training images or volumes, on the device that trains."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from dropweights_export.recipes.schema import Augmentation
from dropweights_export.training.scanner_effects import smooth_noise, vary_scanner

_MOVES = {"flip", "flip_vertical", "quarter_turns", "rotation", "zoom", "shift", "shear", "warp"}


def augment(
    pixels: Tensor, truth: Tensor, settings: Augmentation, *, scaled: bool = False
) -> tuple[Tensor, Tensor]:
    """[batch, channels, ...] from 0 to 255, or `scaled` by the rule, to floats on a like scale.

    `truth` is [batch, classes] and left alone, or has the spatial axes and moves with the image.
    """
    uniform, each = partial(_uniform, pixels), [1] * (pixels.ndim - 1)
    black, span = pixels.new_tensor(0), pixels.new_tensor(255)
    if scaled:
        black, white = (it.view(-1, *each) for it in pixels.flatten(1).aminmax(dim=1))
        span = (white - black).clamp_min(1e-6)
    images = (pixels - black) / span
    if any(settings.model_dump(include=_MOVES).values()):
        grid = _sampling_grid(images, settings)
        # A whole scan lies on black, but a crop's surroundings look like the crop.
        padding = "zeros" if truth.ndim == 2 else "reflection"
        move = partial(functional.grid_sample, grid=grid, padding_mode=padding, align_corners=False)
        images, truth = move(images), truth if truth.ndim == 2 else move(truth)
    if settings.gamma:
        exponent = uniform(settings.gamma, *each).exp()
        images = (images.clamp_min(1e-6).log() * exponent).exp()
    # A volume's slices pass for channels, so that all of them change alike.
    images = vary_scanner(images.flatten(1, -3), settings).view(images.shape)
    gain = uniform(settings.brightness, *each).exp()
    return images * (span * gain) + black * gain, truth


def _sampling_grid(images: Tensor, settings: Augmentation) -> Tensor:
    """Its coordinates run across, down and, in a volume, through the slices."""
    uniform, axes = partial(_uniform, images), images.ndim - 2
    angle = uniform(math.radians(settings.rotation))
    if settings.quarter_turns:
        angle += uniform(2).floor() * (math.pi / 2)
    turn = _rotation(angle, 0, 1, axes)
    for plane in ((0, 2), (1, 2)) if axes == 3 else ():
        turn = turn @ _rotation(uniform(math.radians(settings.rotation)), *plane, axes)
    scale = (uniform(settings.zoom, 1, 1) + uniform(settings.zoom / 2, 1, axes)).exp()
    for axis, flips in enumerate((settings.flip, settings.flip_vertical)):
        if flips:
            scale[:, 0, axis] *= torch.where(uniform(1) < 0, -1, 1)
    if settings.shear:
        turn[:, :, 1] += turn[:, :, 0] * uniform(settings.shear, 1)
    # The grid spans -1 to 1 along each side, so a share of the image is twice that in its units.
    sides = images.new_tensor(images.shape[:1:-1])
    linear = turn * scale * (sides / sides[:, None])
    affine = torch.cat([linear, uniform(2 * settings.shift, axes, 1)], dim=2)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    if settings.warp:
        field = smooth_noise(images, channels=axes, cells=5).movedim(1, -1)
        grid = grid + field * uniform(2 * settings.warp, *[1] * (axes + 1))
    return grid


def _rotation(angle: Tensor, first: int, second: int, axes: int) -> Tensor:
    """[batch, axes, axes]: by `angle`, in the plane of two coordinates."""
    turn = torch.eye(axes, device=angle.device).repeat(len(angle), 1, 1)
    turn[:, first, first] = turn[:, second, second] = angle.cos()
    turn[:, first, second], turn[:, second, first] = -angle.sin(), angle.sin()
    return turn


def _uniform(batch: Tensor, limit: float, *shape: int) -> Tensor:
    return (torch.rand(len(batch), *shape, device=batch.device) * 2 - 1) * limit
