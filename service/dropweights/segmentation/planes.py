"""A 3D segmentation as one picture: a panel for each of the three anatomical planes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from dropweights.imaging.scan import Scan
from dropweights.imaging.volume_rule import Reorientation
from dropweights.prediction import Segmentation
from dropweights.segmentation.panel import draw_panel

_PLANES = ("Axial, seen from the feet", "Coronal, seen from the front", "Sagittal, facing left")
_UPRIGHT = "IPL"
"""Leave out any one of these axes, and the other two run down and across as a viewer shows them."""
_HEADING = 26


def draw_planes(
    segmentation: Segmentation,
    scan: Scan | None = None,
    truth: NDArray[np.uint8] | None = None,
    *,
    side: int = 200,
) -> Image.Image:
    """In each plane, the slice that holds most of the mask, to scale and upright.

    Without an affine the planes are not known, and one slice of the stack is shown as it is.
    """
    rows = list(_rows(segmentation, scan, truth, side))
    height = sum(_HEADING + panel.height for _, panel in rows)
    picture, top = Image.new("RGB", (rows[0][1].width, height), "white"), 0
    for heading, panel in rows:
        ImageDraw.Draw(picture).text((12, top + 8), heading, "black", ImageFont.load_default(16))
        picture.paste(panel, (0, top + _HEADING))
        top += _HEADING + panel.height
    return picture


def _rows(
    found: Segmentation, scan: Scan | None, truth: NDArray[np.uint8] | None, side: int
) -> Iterator[tuple[str, Image.Image]]:
    headings: tuple[str, ...] = ("The slice with most of the mask",)
    turn, spacing = Reorientation((0, 1, 2), (1, 1, 1)), np.ones(3)
    if found.affine is not None:
        headings, turn = _PLANES, Reorientation.towards(found.affine, _UPRIGHT)
        spacing = np.linalg.norm(found.affine[:3, :3], axis=0)[list(turn.order)]
    shown = turn.apply(found.mask if truth is None or found.mask.any() else truth)
    for axis, heading in enumerate(headings):
        areas = np.array([np.count_nonzero(each) for each in np.moveaxis(shown, axis, 0)])
        largest = np.flatnonzero(areas == areas.max())
        place = (..., largest[len(largest) // 2], *[slice(None)] * (2 - axis))

        def cut(array: NDArray[Any], place: Any = place) -> NDArray[Any]:
            return np.ascontiguousarray(turn.apply(array)[place])

        plane = Segmentation(cut(found.mask), {k: cut(it) for k, it in found.maps.items()}, 0)
        image = _picture(scan.rescale(cut(scan.stored).astype(np.float32))) if scan else None
        true = None if truth is None else cut(truth)
        down, across = np.delete(spacing, axis)
        yield heading, draw_panel(plane, image, true, side=side, columns=8, aspect=down / across)


def _picture(values: NDArray[Any]) -> Image.Image:
    low, high = np.percentile(values, (0.5, 99.5))
    return Image.fromarray(((values - low) * 255 / (high - low or 1)).clip(0, 255).astype(np.uint8))
