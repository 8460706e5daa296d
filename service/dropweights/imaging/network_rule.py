"""The input rule that reproduces a network's own preprocessing, in 32-bit floats."""

import numpy as np
from PIL import Image

from dropweights.errors import ImageError
from dropweights.imaging.arrays import eight_bits, luma
from dropweights.imaging.contrast import check_not_constant
from dropweights.imaging.geometry import Regridding, resample
from dropweights.imaging.intensity import Floats, Intensity
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.imaging.scan import Scan


def network_input(
    scan: Scan, regridding: Regridding, rule: Preprocessing, intensity: Intensity
) -> Floats:
    """Turn upright, scale the values, fit them to the network's shape, and standardise them."""
    if intensity.of == "display":
        values = scan.behind_shutter(eight_bits(scan.display, scan.stored)).astype(np.float32)
    else:
        values = scan.values()
    if values.ndim == 3 and rule.channels == 1:
        values = luma(values)
    check_not_constant(values)
    planes = regridding.from_source(np.atleast_3d(values).transpose(2, 0, 1))
    with np.errstate(all="ignore"):
        planes = intensity.scaled(planes)
        planes = planes if rule.tiled else _fitted(planes, rule)
        planes = intensity.standardised(planes.repeat(rule.channels // len(planes), axis=0))
    if not np.isfinite(planes).all():
        raise ImageError("the image holds values too large for 32-bit floats; rescale it")
    return planes


def _fitted(planes: Floats, rule: Preprocessing) -> Floats:
    have, want = np.array(planes.shape[1:]), np.array(rule.shape[1:])
    match rule.fit:
        case "unscaled":
            size = have
        case "pad":
            size = np.rint(have * (want / have).min())
        case "crop" if rule.shorter_side:
            size = have * rule.shorter_side // have.min()  # Rounded down, as in torchvision.
        case "crop":
            tight = (want / have).argmax()
            size = have * want[tight] // have[tight]
        case _:
            size = want
    height, width = (max(1, int(side)) for side in size)
    if height * width > 64 * want.prod() and rule.fit == "crop":
        raise ImageError("the image is too long and narrow to be cropped to the network's shape")
    planes = _interpolated(planes, height, width, rule.interpolation)
    # An odd pixel goes where torchvision's `CenterCrop` puts it, or else where MONAI does.
    for axis, (length, target) in enumerate(zip((height, width), want, strict=True), 1):
        start = round((length - target) / 2) if rule.fit == "crop" else length // 2 - target // 2
        planes = planes.take(range(start, start + target), axis) if length > target else planes
    gaps = want - planes.shape[1:]
    return np.pad(planes, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)])


def _interpolated(planes: Floats, height: int, width: int, method: str) -> Floats:
    if method == "plain-bilinear" or planes.shape[1:] == (height, width):
        return resample(planes, (height, width))
    if method != "area":
        kernel = Image.Resampling[method.upper()]
        images = (Image.fromarray(plane) for plane in planes)
        return np.stack([np.asarray(image.resize((width, height), kernel)) for image in images])
    for length in (height, width):  # The mean of the pixels that each new one touches.
        edges = np.arange(length + 1) * planes.shape[1]
        spans = zip(edges[:-1] // length, -(-edges[1:] // length), strict=True)
        planes = np.stack([planes[:, start:stop].mean(axis=1) for start, stop in spans], axis=2)
    return planes
