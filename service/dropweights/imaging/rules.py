"""The input rules: from a scan to model input."""

import math
from functools import lru_cache

import numpy as np
from PIL import Image

from dropweights.imaging.arrays import Array, apply_curve, fits_table, identity, luma
from dropweights.imaging.body import body_box
from dropweights.imaging.contrast import check_not_constant, robust_stretch, without_hot_pixels
from dropweights.imaging.geometry import Regridding, Turn
from dropweights.imaging.network_rule import network_input
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.imaging.scan import Scan

_LARGE = 2**20  # Above this many pixels, whole blocks are averaged before the filter runs.
_REDUCING_GAP = 2.0
_KEPT_SIZES = 3  # Of the target, so that a crop of a third still has its resolution.


def regridding_for(scan: Scan, rule: Preprocessing) -> Regridding:
    """How the rule moves the scan's pixels, before any resizing to the network's size."""
    if rule.format_1:
        return Regridding(scan.shape, scan.shape, Turn())
    # Squashing to a square loses the aspect anyway, and a network's own rule knows no spacing.
    square = not rule.intensity and (rule.tiled or rule.crop is not None)
    return Regridding.upright(scan.shape, scan.geometry, square)


def to_model_input(scan: Scan, rule: Preprocessing) -> Pixels:
    """[channels, height, width], of a scan that was decoded with the rule's settings."""
    if rule.intensity:
        return network_input(scan, regridding_for(scan, rule), rule, rule.intensity)
    image = _stretched(scan, rule) if rule.format_1 else _robust(scan, rule)
    rows = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    pixels = rows.transpose(2, 0, 1)
    return pixels if len(pixels) == rule.channels else pixels.repeat(3, axis=0)


def _resized(image: Image.Image, size: tuple[int, int], rule: Preprocessing) -> Image.Image:
    gap = _REDUCING_GAP if image.width * image.height > _LARGE else None
    return image.resize(size, Image.Resampling[rule.interpolation.upper()], reducing_gap=gap)


def _stretched(scan: Scan, rule: Preprocessing) -> Image.Image:
    """Convert colour, stretch the darkest and brightest luma to 0 and 255, and resize."""
    image = scan.image
    grey = image if image.mode == "L" else image.convert("L")
    if rule.channels == 1:
        image = grey
    content = grey.tobytes()
    levels = np.frombuffer(content, np.uint8)
    low, high = int(levels.min()), int(levels.max())
    if low == high:
        check_not_constant(np.asarray(image))
    elif (low, high) != (0, 255):
        # `Image.point` spends longer on its table than on a small image.
        content = content if image is grey else image.tobytes()
        image = Image.frombytes(image.mode, image.size, content.translate(_stretch(low, high)))
    return image if rule.tiled else _resized(image, (rule.size, rule.size), rule)


@lru_cache(maxsize=1024)
def _stretch(low: int, high: int) -> bytes:
    scale = 255 / (high - low)
    return (np.arange(256) * scale - low * scale).clip(0, 255).astype(np.uint8).tobytes()


def _robust(scan: Scan, rule: Preprocessing) -> Image.Image:
    """Turn upright, crop, stretch between percentiles, and resize."""
    regridding = regridding_for(scan, rule)
    levels = regridding.picture(scan.behind_shutter(_fine_levels(scan, grey=rule.channels == 1)))
    if not rule.tiled and math.prod(levels.shape[:2]) > _LARGE:
        levels = _block_means(levels, min(levels.shape[:2]) // (_KEPT_SIZES * rule.size))
    if rule.crop:
        whole = Image.fromarray(robust_stretch(levels, sparse=False))
        left, top, right, bottom = body_box(whole if whole.mode == "L" else whole.convert("L"))
        body = levels[top:bottom, left:right]
        levels = body if (body != body[0, 0]).any() else levels
    image = Image.fromarray(robust_stretch(levels, sparse=rule.tiled))
    if rule.tiled:
        return image
    size = rule.size
    if not rule.crop:
        return _resized(image, (size, size), rule)
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    left, top = (width - size) // 2, (height - size) // 2
    return _resized(image, (width, height), rule).crop((left, top, left + size, top + size))


def _block_means(levels: Array, side: int) -> Array:
    """Over squares of `side` pixels. Pillow's `reduce` does not take 16 bits."""
    if side < 2:
        return levels
    height, width = (length - length % side for length in levels.shape[:2])
    rows = levels[:height, :width].reshape(height // side, side, -1).sum(axis=1, dtype=np.float32)
    rows = rows.reshape(len(rows), width, *levels.shape[2:])
    means = np.asarray(sum(rows[:, start::side] for start in range(side)) / side**2)
    return means if levels.dtype.kind == "f" else means.round().astype(levels.dtype)


def _fine_levels(scan: Scan, grey: bool) -> Array:
    """What a viewer shows, without hot pixels, on a scale fine enough to keep the scan's depth."""
    stored = without_hot_pixels(scan.stored)
    grey = grey and stored.ndim == 3
    if stored.dtype == np.uint8 and scan.display is identity:
        return np.asarray(Image.fromarray(stored).convert("L")) if grey else stored

    def shown(values: Array) -> Array:
        return np.asarray(scan.display(values).clip(0, 255) * 257)

    if fits_table(stored) and not grey:
        return apply_curve(lambda values: shown(values).round(), stored, np.uint16)
    levels = apply_curve(shown, stored, np.float32)
    return luma(levels) if grey else levels
