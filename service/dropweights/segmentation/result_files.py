"""A segmentation's mask, maps and panel as files."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.imaging.decoding import decode
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import one_series
from dropweights.imaging.series.stack import Affine, Series
from dropweights.imaging.sources import FrameOf
from dropweights.limits import Limits
from dropweights.prediction import Prediction, Segmentation
from dropweights.segmentation import output_folder as endings
from dropweights.segmentation.output_folder import OutputFolder, Writer, stamp_of
from dropweights.segmentation.panel import draw_panel
from dropweights.segmentation.planes import draw_planes

Source = TypeVar("Source", bound=Path | FrameOf | Series)


class ResultFiles(Generic[Source]):
    """Give the model `sources()`, and pass each of its answers in turn to `save`.

    A series of one file is named for that file, and a series of several for their folder. Each of
    a file's frames adds its number. `more` gives further files for each answer, of any task.
    """

    def __init__(
        self,
        output: Path,
        sources: Sequence[Source],
        panel: bool,
        frame: int | None,
        limits: Limits,
        more: Callable[[Source, Prediction], dict[str, Writer]] | None = None,
    ) -> None:
        self._more: Callable[[Source, Prediction], dict[str, Writer]] | None = more
        self._sources: Sequence[Source] = sources
        self._folder = OutputFolder(output, [_namesake(it) for it in sources])
        self._panel, self._frame, self._limits = panel, frame, limits
        self._drawn: deque[tuple[Source, object]] = deque()

    def sources(self) -> Iterator[Source]:
        for source in self._sources:
            self._drawn.append((source, _state(source)))
            yield source

    def save(
        self, answer: Prediction | DropweightsError
    ) -> tuple[Prediction | DropweightsError, dict[str, Path]]:
        """The answer without its maps, which are large, and its files."""
        source, state = self._drawn.popleft()
        if not isinstance(answer, Prediction):
            return answer, {}
        if not ((found := answer.segmentation) or self._more):
            raise InputError(
                f"{answer.model} classifies, so it has no masks; leave out --output, or add --dicom"
            )
        writers, stamp = _writers(found) if found else {}, None
        try:
            writers |= self._more(source, answer) if self._more else {}
        except ImageError as error:
            return error, {}
        if found and self._panel:
            panel = self._draw(found, source)
            writers[endings.PANEL] = lambda to: panel.save(to, "PNG", compress_level=1)
        # A NIfTI series is named by its path as it was typed, which must not change the stamp.
        part = [source.name if source.header else "NIfTI"] if isinstance(source, Series) else []
        frame = source.frame if isinstance(source, FrameOf) else None
        with suppress(OSError):
            first, *others = _files(source)
            stamp = stamp_of(
                first, frame or self._frame or 0, answer.model, *part, *map(stamp_of, others)
            )
        # The panel and the stamp read the file again, and must find the image that was answered.
        if not stamp or _state(source) != state:
            return ImageError("the file changed while it was read; run again"), {}
        record = ({} if self._frame is None else {"frame": self._frame}) | answer.json_form()
        written = self._folder.save(_namesake(source), stamp, record, writers, frame)
        return replace(answer, segmentation=found and replace(found, maps={})), written

    def _draw(self, found: Segmentation, source: Path | FrameOf | Series) -> Image.Image:
        """A server may decode more than this machine will. The panel then lacks the image."""
        scan = None
        with suppress(DropweightsError):
            if isinstance(source, Series):
                scan = read_volume(one_series(source, self._limits), self._limits, shear=True)
            else:
                scan = decode(source, frame=self._frame, limits=self._limits)
        if found.mask.ndim == 3:
            return draw_planes(found, scan)
        return draw_panel(found, scan.image if scan else None)


def _writers(found: Segmentation) -> dict[str, Writer]:
    """NIfTI on a regular grid. Otherwise a picture or a stack of them, and NumPy's own file."""
    maps: dict[Any, Any] = found.maps
    if found.affine is not None:
        arrays = {"mask": found.mask} | maps
        return {endings.NIFTI[k]: partial(_nifti, it, found.affine) for k, it in arrays.items()}
    writers: dict[str, Writer] = {}
    if found.mask.ndim == 2:
        writers[endings.MASK] = lambda to: Image.fromarray(found.mask).save(to, "PNG")
    else:
        writers[endings.STACKED_MASK] = partial(_tiff, found.mask)
    if maps:
        writers[endings.MAPS] = lambda to: np.savez(to, **maps)
    return writers


def _nifti(array: NDArray[Any], affine: Affine, to: BinaryIO) -> None:
    from dropweights.imaging.series.nifti import nifti_bytes

    to.write(nifti_bytes(array, affine))


def _tiff(mask: NDArray[np.uint8], to: BinaryIO) -> None:
    import tifffile

    tifffile.imwrite(to, mask, photometric="minisblack", compression="zlib")


def _files(source: Path | FrameOf | Series) -> list[Path]:
    if isinstance(source, FrameOf):
        return [source.file]
    files = source.sources if isinstance(source, Series) else [source]
    return [file for file in files if isinstance(file, Path)]


def _namesake(source: Path | FrameOf | Series) -> Path:
    first, *others = _files(source)
    return first.absolute().parent if others else first


def _state(source: Path | FrameOf | Series) -> object:
    with suppress(OSError, ValueError):
        states = (file.stat() for file in _files(source))
        return [(it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in states]
    return None
