"""Where the head or body lies in a picture, whatever text, frame and noise surround it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, as Pillow takes them."""

_SIDE = 64  # Of the thumbnail, in which noise averages out and text is one or two cells high.
_FLAT = 12  # A line of cells that differ by fewer levels than this is flat.
_TISSUE = 0.3  # The threshold, as a share of the way from the background to typical tissue.
_REACH = 4  # Cells around the solid parts in which thin ones, such as the scalp, still count.


def body_box(grey: Image.Image) -> Box:
    """The box around the large, solid, bright parts of a stretched `L` image, or all of it."""
    from scipy import ndimage  # Slow to import, and only this option needs it.

    scale = min(1, _SIDE / max(grey.size))
    columns, rows = (max(1, round(side * scale)) for side in grey.size)
    cells = np.asarray(grey.resize((columns, rows), Image.Resampling.BOX))
    inner = _inside_frame(cells)
    background = np.sort(cells[inner], axis=None)[cells[inner].size // 20]
    typical = cells[inner][cells[inner] >= cells[inner].mean()].mean()
    tissue = np.zeros(cells.shape, bool)
    tissue[inner] = cells[inner] > background + _TISSUE * (typical - background)
    labels, count = ndimage.label(ndimage.minimum_filter(tissue, 3, mode="constant"))
    if not count:
        return 0, 0, *grey.size
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    down, across = _extent((4 * areas >= areas.max())[labels], margin=1 + _REACH)
    near = np.zeros_like(tissue)
    near[down, across] = tissue[down, across]
    down, across = _extent(near, margin=1)
    return (
        across.start * grey.width // columns,
        down.start * grey.height // rows,
        min(across.stop, columns) * grey.width // columns,
        min(down.stop, rows) * grey.height // rows,
    )


def _inside_frame(cells: NDArray[np.uint8]) -> tuple[slice, slice]:
    """Leave out bright, flat lines at the edges, and the blended line that follows them."""

    def inside(lines: NDArray[np.uint8]) -> slice:
        frame = (np.ptp(lines, axis=1) < _FLAT) | (lines.min(axis=1) > 127)
        kept = np.flatnonzero(~(frame & (lines.min(axis=1) > cells.min() + _FLAT)))
        if len(kept) < 8:
            return slice(None)
        return slice(kept[0] + (kept[0] > 0), kept[-1] + (kept[-1] == len(lines) - 1))

    return inside(cells), inside(cells.T)


def _extent(mask: NDArray[Any], margin: int) -> tuple[slice, slice]:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return (
        slice(max(0, int(rows[0]) - margin), int(rows[-1]) + 1 + margin),
        slice(max(0, int(columns[0]) - margin), int(columns[-1]) + 1 + margin),
    )
