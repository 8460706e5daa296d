"""A segmentation's mask, maps and panel as files."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.imaging.decoding import decode
from dropweights.limits import Limits
from dropweights.prediction import Prediction, Segmentation
from dropweights.segmentation.output_folder import MAPS, MASK, PANEL, OutputFolder, Writer, stamp_of
from dropweights.segmentation.panel import draw_panel


class ResultFiles:
    """Give the model `sources()`, and pass each of its answers in turn to `save`."""

    def __init__(
        self, output: Path, files: Sequence[Path], panel: bool, frame: int | None, limits: Limits
    ) -> None:
        self._folder, self._files = OutputFolder(output, files), files
        self._panel, self._frame, self._limits = panel, frame, limits
        self._drawn: deque[tuple[Path, object]] = deque()

    def sources(self) -> Iterator[Path]:
        for file in self._files:
            self._drawn.append((file, _state(file)))
            yield file

    def save(
        self, answer: Prediction | DropweightsError
    ) -> tuple[str, Prediction | DropweightsError, dict[str, Path]]:
        """The image's name, its answer without the maps, which are large, and its files."""
        file, state = self._drawn.popleft()
        if not isinstance(answer, Prediction):
            return str(file), answer, {}
        if not (found := answer.segmentation):
            raise InputError(f"{answer.model} classifies, so it has no masks; leave out --output")
        writers, stamp = self._writers(file, found), None
        with suppress(OSError):
            stamp = stamp_of(file, self._frame or 0, answer.model)
        # The panel and the stamp read the file again, and must find the image that was answered.
        if not stamp or _state(file) != state:
            return str(file), ImageError("the file changed while it was read; run again"), {}
        written = self._folder.save(file, stamp, answer.json_form(), writers)
        return str(file), replace(answer, segmentation=replace(found, maps={})), written

    def _writers(self, source: Path, found: Segmentation) -> dict[str, Writer]:
        writers: dict[str, Writer] = {MASK: lambda to: Image.fromarray(found.mask).save(to, "PNG")}
        if found.maps:
            arrays: dict[Any, Any] = found.maps
            writers[MAPS] = lambda to: np.savez(to, **arrays)
        if self._panel:
            image = None
            # A server may decode more than this machine will. The panel then lacks the image.
            with suppress(DropweightsError):
                image = decode(source, frame=self._frame, limits=self._limits).image
            panel = draw_panel(found, image)
            writers[PANEL] = lambda to: panel.save(to, "PNG", compress_level=1)
        return writers


def _state(file: Path) -> object:
    with suppress(OSError, ValueError):
        it = file.stat()
        return it.st_dev, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns
    return None
