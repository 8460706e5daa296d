"""Masks, maps and panels as files, under names that lose nothing."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO
from unicodedata import normalize
from uuid import uuid4

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dropweights.prediction import Segmentation

_MASK, _MAPS, _PANEL = _ENDINGS = ".mask.png", ".maps.npz", ".panel.png"
_STAMP = "dropweights-source"
_LONGEST_STEM = 230
"""In bytes: with a number and an ending, a name stays within the usual limit of 255."""


class OutputFolder:
    """Receives the results of `inputs`, each under its STEM or, if that is taken, STEM-2 and up.

    A mask is stamped with a hash of its source's path and frame. Only results with the same
    stamp are ever replaced, so that separate runs do not overwrite each other either.
    """

    def __init__(self, folder: Path, inputs: Sequence[Path], frame: int | None = None) -> None:
        self._folder, self._frame = folder, frame
        self._inputs = {os.path.realpath(path) for path in inputs}
        self._stems = {_folded(_stem(path)) for path in inputs}
        self._numbers: dict[str, Iterator[int]] = {}
        self._listed: dict[str, list[Path]] = defaultdict(list)
        for path in folder.glob("*"):
            self._listed[_folded(path.name)].append(path)

    def save(self, source: Path, found: Segmentation, panel: Image.Image | None) -> list[Path]:
        """Write the mask, then the maps and the panel if there are any. Return the files."""
        identity = os.fsencode(f"{os.path.realpath(source)}\0{self._frame or 0}")
        stamp = hashlib.sha256(identity).hexdigest()[:16]
        stem, written = self._free_stem(_stem(source), stamp), []
        self._folder.mkdir(parents=True, exist_ok=True)

        @contextmanager
        def writing(ending: str) -> Iterator[BinaryIO]:
            partial = self._folder / f".{uuid4().hex}.partial"
            try:
                with partial.open("xb") as file:
                    yield file
                written.append(partial.replace(self._folder / (stem + ending)))
            finally:
                partial.unlink(missing_ok=True)

        with writing(_MASK) as file:
            (info := PngInfo()).add_text(_STAMP, stamp)
            Image.fromarray(found.mask).save(file, "PNG", pnginfo=info)
        if found.maps:
            arrays: dict[Any, Any] = found.maps
            with writing(_MAPS) as file:
                np.savez(file, **arrays)
        if panel:
            with writing(_PANEL) as file:
                panel.save(file, "PNG", compress_level=1)
        # What an earlier run left under this stem would pass for part of this answer.
        for path in {self._folder / (stem + ending) for ending in _ENDINGS} - set(written):
            path.unlink(missing_ok=True)
        return written

    def _free_stem(self, wanted: str, stamp: str) -> str:
        numbers = self._numbers.setdefault(_folded(wanted), count(1))
        while True:
            number = next(numbers)
            stem = wanted if number == 1 else f"{wanted}-{number}"
            if (number == 1 or _folded(stem) not in self._stems) and self._may_write(stem, stamp):
                return stem

    def _may_write(self, stem: str, stamp: str) -> bool:
        present = [self._folder / (stem + ending) for ending in _ENDINGS]
        present += [other for path in present for other in self._listed[_folded(path.name)]]
        present = list(filter(os.path.lexists, present))
        if not present:
            return True
        if any(os.path.realpath(path) in self._inputs for path in present):
            return False
        try:
            with Image.open(self._folder / (stem + _MASK), formats=["PNG"]) as mask:
                return bool(mask.info.get(_STAMP) == stamp)
        except (OSError, ValueError, Image.DecompressionBombError):
            return False


def is_result(path: Path, folder: Path) -> bool:
    """Whether an earlier run may have written `path` to the output `folder`."""
    return path.name.endswith(_ENDINGS) and path.parent.resolve() == folder.resolve()


def _stem(path: Path) -> str:
    """DICOM files are often named by a UID, whose last number is no extension."""
    stem = path.name if path.suffix[1:].isdigit() else path.stem
    while len(os.fsencode(stem)) > _LONGEST_STEM:
        stem = stem[:-1]
    return stem


def _folded(name: str) -> str:
    """What names have in common that Windows or macOS take for one."""
    return normalize("NFC", name).casefold()
