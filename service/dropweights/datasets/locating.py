"""From a manifest's cell to the file that it means."""

import os
from collections import defaultdict
from functools import cached_property
from itertools import islice
from pathlib import Path

from dropweights.datasets.names import fold
from dropweights.datasets.pairing import Twins, pair, stem
from dropweights.imaging.files import dicom_files, find_images


class Locator:
    """Finds files from one folder, under a pattern in which `{}` stands for the cell.

    A pattern without `{}` is a folder. The folder is searched only if a cell is not a path in it.
    """

    def __init__(self, root: Path, pattern: str = "") -> None:
        self.folder = root if "{}" in pattern else root / pattern
        self._pattern = pattern if "{}" in pattern else "{}"
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def exactly(self, cell: str) -> Path | None:
        """The one file or folder that the cell would name on Windows or macOS, if there is one."""
        given = Path(self._pattern.replace("{}", cell).replace("\\", "/"))
        # Path's own tests raise on a name that is too long; those of os.path answer no.
        if os.path.isfile(path := self.folder / given):  # noqa: PTH113
            return path
        path = self.folder
        for part in given.parts:
            there = os.path.exists(path / part)  # noqa: PTH110
            alike = [path / part] if there else self._listing(path).get(fold(part), [])
            if len(alike) != 1:
                return None
            path = alike[0]
        return path if path.is_file() or (path.is_dir() and path != self.folder) else None

    def images(self, cell: str) -> list[Path]:
        """Every image that the cell could mean: by its path, or by its name or id at any depth.

        A folder of DICOM files is a series, unless it only wraps an image that has its name.
        """
        found = self.exactly(cell)
        if found and found.is_file():
            return [found]
        slices = len(list(islice(dicom_files(found), 2))) if found else 0
        series = [found] if found and slices else []
        return series if slices > 1 else self._named(cell) or series

    def masks(self, cell: str) -> list[Path]:
        """The same for a mask, which may well have the name of its image."""
        return ([] if self.exactly(cell) else self._named(cell, masks=True)) or self.images(cell)

    def _named(self, cell: str, masks: bool = False) -> list[Path]:
        *folders, name = map(fold, cell.replace("\\", "/").split("/"))
        return [
            path
            for twins in self._by_stem.get(name) or self._by_stem.get(stem(name), [])
            for path in (twins.masks if masks else twins.images)
            if name in (fold(path.name), stem(path.name))
            and list(map(fold, path.parent.parts[len(path.parent.parts) - len(folders) :]))
            == folders
        ]

    def masks_of(self, image: Path) -> list[Path]:
        """The masks that are named for an image in the same folder tree."""
        candidates = self._by_stem.get(stem(image.name), [])
        return [mask for twins in candidates if image in twins.images for mask in twins.masks]

    @cached_property
    def _by_stem(self) -> dict[str, list[Twins]]:
        found = defaultdict(list)
        if self._pattern == "{}" and self.folder.is_dir():
            for key, twins in pair(find_images([self.folder]).files, self.folder).items():
                for name in {key[-1], *(stem(path.name) for path in twins.images + twins.masks)}:
                    found[name].append(twins)
        return found

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = entries = defaultdict[str, list[Path]](list)
            for entry in folder.glob("*"):
                entries[fold(entry.name)].append(entry)
        return self._listings[folder]
