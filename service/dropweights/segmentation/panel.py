"""A segmentation as one picture, after Figure 9 of Ghoshal et al. (2020)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from dropweights.prediction import MapName, Segmentation

_GAP, _TITLE, _SCALE = 12, 24, 28
_INK = "#1d2939"
_TITLES: dict[MapName, str] = {
    "probability": "Foreground probability",
    "aleatoric": "Aleatoric uncertainty",
    "epistemic": "Epistemic uncertainty",
    "mutual_information_jackknife": "Mutual information (Jackknife)",
}

# Okabe and Ito's colours, which colour-blind readers can tell apart. They repeat after seven.
_HUES = bytes.fromhex("56b4e9 e69f00 009e73 f0e442 cc79a7 0072b2 d55e00")
CLASS_COLOURS = (bytes(3) + _HUES * 37)[: 3 * 256]
_ERROR_COLOURS = bytes.fromhex("000000 667085 56b4e9 e69f00")
# Black to pale yellow, steadily lighter. Importing Matplotlib's would take longer than the model.
_STOPS = np.array([(0, 0, 0), (75, 20, 115), (190, 55, 85), (248, 145, 20), (255, 252, 190)])
_HEAT = np.stack(
    [np.interp(range(255), np.linspace(0, 254, len(_STOPS)), band) for band in _STOPS.T], axis=1
).astype(np.uint8)
# Cyan lies outside the scale, and marks a value that is not a number.
_MAP_COLOURS = _HEAT.tobytes() + bytes.fromhex("00ffff")


@dataclass(frozen=True)
class _Cell:
    """`top` is the value of a map's brightest colour."""

    title: str
    picture: Image.Image
    top: float | None = None
    legend: str = ""


def draw_panel(
    segmentation: Segmentation,
    image: Image.Image | None = None,
    truth: NDArray[np.uint8] | None = None,
    *,
    side: int = 256,
    columns: int = 3,
    aspect: float = 1,
) -> Image.Image:
    """The image, the true mask, the mask, its errors and each map, of those that are given.

    Each is scaled to a longer side of `side` pixels. An uncertainty's colours run from 0 to the
    largest value shown, which is written under it. `aspect` is a pixel's height over its width.
    """
    height, width = np.multiply(segmentation.mask.shape, (aspect, 1)).tolist()
    scale = side / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    cells = list(_cells(segmentation, image, truth, size))

    across, down = side + _GAP, _TITLE + size[1] + _SCALE
    columns = min(columns, len(cells))
    extent = _GAP + columns * across, _GAP + -(-len(cells) // columns) * down
    panel = Image.new("RGB", extent, "white")
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(14)
    for index, cell in enumerate(cells):
        left, top = _GAP + index % columns * across, _GAP + index // columns * down
        below = top + _TITLE + size[1] + 12
        pen.text((left, top + 2), cell.title, _INK, font)
        panel.paste(cell.picture, (left, top + _TITLE))
        pen.text((left, below), cell.legend, _INK, font, "lm")
        if cell.top is not None:
            panel.paste(Image.fromarray(_HEAT[None]).resize((side // 2, 8)), (left + 14, below - 4))
            pen.text((left + side // 2 + 20, below), f"{cell.top:.2g}", _INK, font, "lm")
    return panel


def _cells(
    found: Segmentation,
    image: Image.Image | None,
    truth: NDArray[np.uint8] | None,
    size: tuple[int, int],
) -> Iterator[_Cell]:
    if image is not None:
        small = image.resize(size, Image.Resampling.BOX)
        yield _Cell("Image", ImageOps.autocontrast(small, preserve_tone=True))
    mask = _resized(found.mask, size, Image.Resampling.NEAREST)
    yield _Cell("Mask", _coloured(mask, CLASS_COLOURS))
    if truth is not None:
        true = _resized(truth, size, Image.Resampling.NEAREST)
        yield _Cell("True mask", _coloured(true, CLASS_COLOURS))
        kinds = np.select([mask == true, mask == 0], [mask > 0, 2], 3).astype(np.uint8)
        yield _Cell("Errors", _coloured(kinds, _ERROR_COLOURS), legend="blue missed, orange false")
    for name, title in _TITLES.items():
        if (values := found.maps.get(name)) is None:
            continue
        shown = 1 - _resized(values[0], size) if name == "probability" else _resized(values, size)
        known = np.isfinite(shown)
        top = 1.0 if name == "probability" else float(shown.max(initial=0, where=known)) or 1
        levels = np.where(known, (shown / top * 254).clip(0, 254).round(), 255).astype(np.uint8)
        yield _Cell(title, _coloured(levels, _MAP_COLOURS), top, "0")


def _resized(
    values: NDArray[Any], size: tuple[int, int], how: Image.Resampling = Image.Resampling.BOX
) -> NDArray[Any]:
    return np.asarray(Image.fromarray(values).resize(size, how))


def _coloured(indices: NDArray[np.uint8], palette: bytes) -> Image.Image:
    picture = Image.fromarray(indices)
    picture.putpalette(palette)
    return picture
