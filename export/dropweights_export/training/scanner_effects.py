"""Random changes that make an image look as if another scanner or protocol had made it.

Each takes and returns [batch, channels, size, size] from 0 to 1, and leaves every structure in its
place. A `strength` is [batch, 1, 1, 1], and an image whose strength is 0 stays as it is.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dropweights_export.recipes.schema import Augmentation

KNOTS = 6
BODY_LEVEL = 0.12
"""The darkest value that counts as the body's outline."""


def vary_scanner(images: Tensor, settings: Augmentation) -> Tensor:
    """Apply each effect to a random half of the images, at a strength up to the recipe's."""

    def draw() -> Tensor:
        return torch.rand(len(images), 1, 1, 1, device=images.device)

    if settings.inversion:
        images = torch.where(draw() < settings.inversion, invert_body(images), images)
    for effect, limit in (
        (bias_field, settings.bias_field),
        (local_contrast, settings.local_contrast),
        (tone_curve, settings.tone_curve),
        (window, settings.window),
        (blur, settings.blur),
        (noise, settings.noise),
        (sharpen, settings.sharpen),
    ):
        if limit:
            images = effect(images, limit * draw() * (draw() < 0.5)).clamp(0, 1)
    return images


def invert_body(images: Tensor) -> Tensor:
    """Swap dark and bright tissue but not the air around it, roughly as between T1 and T2."""
    tissue = (images.amax(1, keepdim=True) > BODY_LEVEL).float()
    inside = torch.ones_like(tissue)
    for axis in (-1, -2):
        before = tissue.cumsum(axis)
        inside = inside * (before > 2) * (tissue.sum(axis, keepdim=True) - before > 2)
    # Twice the tissue's mean turns black, so that the body stays about as bright as it was.
    level = (images * tissue).sum((2, 3), True) / tissue.sum((2, 3), True).clamp_min(1)
    return images.lerp((2 * level - images).clamp(0, 1), _smooth(inside))


def bias_field(images: Tensor, strength: Tensor) -> Tensor:
    """A gain that changes slowly across the image, as a receiver coil's sensitivity does."""
    return images * (strength * smooth_noise(images, channels=1, cells=3)).exp()


def local_contrast(images: Tensor, strength: Tensor) -> Tensor:
    """Widen the differences between neighbouring tissues, as another sequence's timing does."""
    tissue = (images / BODY_LEVEL).clamp(max=1).square()
    total, area = (
        _smooth(functional.adaptive_avg_pool2d(it, 16)) for it in (images * tissue, tissue)
    )
    around = functional.interpolate(total / (area + 1e-3), images.shape[2:], mode="bilinear")
    return images + strength * tissue * (images - around)


def tone_curve(images: Tensor, strength: Tensor) -> Tensor:
    """Move a few grey levels up or down, and those between with them. Black stays black."""
    levels = torch.linspace(0, 1, KNOTS, device=images.device)
    moves = strength.view(-1, 1) * torch.randn(len(images), KNOTS, device=images.device)
    curves = levels + moves * levels.sqrt()
    tables = functional.interpolate(curves[:, None], 256, mode="linear", align_corners=True)[:, 0]
    return tables.gather(1, (images.flatten(1) * 255).round().long()).view(images.shape)


def window(images: Tensor, strength: Tensor) -> Tensor:
    """A narrower display window: bright tissue saturates, and black moves a little either way."""
    black = strength * (torch.rand_like(strength) - 0.5) / 2
    return (images - black) / (1 - strength - black).clamp_min(0.1)


def blur(images: Tensor, strength: Tensor) -> Tensor:
    """Lower resolution. Strength 1 is a Gaussian blur of about one and a half pixels."""
    return images.lerp(_smooth(_smooth(_smooth(_smooth(images)))), strength)


def noise(images: Tensor, strength: Tensor) -> Tensor:
    """Gaussian noise with the standard deviation `strength`, folded as in a magnitude image."""
    return (images + strength * torch.randn_like(images)).abs()


def sharpen(images: Tensor, strength: Tensor) -> Tensor:
    """An unsharp mask, as many scanners and viewers apply."""
    return images + strength * (images - _smooth(_smooth(images)))


def smooth_noise(images: Tensor, channels: int, cells: int) -> Tensor:
    """[batch, channels, ...]: normal values on a coarse grid, and smooth between them."""
    coarse = torch.randn(len(images), channels, *[cells] * (images.ndim - 2), device=images.device)
    if images.ndim == 5:
        return functional.interpolate(
            coarse, images.shape[2:], mode="trilinear", align_corners=True
        )
    fine = functional.interpolate(coarse, 4 * cells, mode="bicubic", align_corners=True)
    return functional.interpolate(fine, images.shape[2:], mode="bilinear", align_corners=True)


def _smooth(images: Tensor) -> Tensor:
    """The binomial filter 1 2 1, along both axes."""
    x = functional.pad(images, (1, 1, 1, 1), "replicate")
    x = (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2)
    return (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2).div_(16)
