"""Each image's result files, which appear together and never replace another image's."""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, get_args
from unicodedata import normalize

from pydantic_core import to_json

from dropweights.prediction import MapName

MASK, MAPS, PANEL, ANSWER = ".mask.png", ".maps.npz", ".panel.png", ".answer.json"
STACKED_MASK = ".mask.tif"
NIFTI = {name: f".{name}.nii.gz" for name in ("mask", *get_args(MapName))}
DICOM = {role: f".{role}.dcm" for role in ("uncertainty", "capture", "report")} | {
    "mask": ".seg.dcm"
}
_ENDINGS = MASK, MAPS, PANEL, ANSWER, STACKED_MASK, *NIFTI.values(), *DICOM.values()
_LONGEST_STEM = 210
"""In bytes: with a number and an ending, a name stays within the usual limit of 255."""

Writer = Callable[[BinaryIO], object]


class OutputFolder:
    """Receives the results of `inputs`, each under its STEM or, if that is taken, STEM-2 and up.

    `STEM.answer.json` holds the decision, the names of the other files, and a stamp of what they
    were made from. It is moved into place last, and only results with its stamp replace them.
    """

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        self._folder = folder
        self._inputs = {os.path.realpath(path) for path in inputs}
        self._stems = {_folded(_stem(path)) for path in inputs}
        self._numbers: dict[str, Iterator[int]] = {}
        self._listed: dict[str, list[Path]] = defaultdict(list)
        for path in folder.glob("*"):
            self._listed[_folded(path.name)].append(path)

    def save(
        self,
        source: Path,
        stamp: str,
        answer: Mapping[str, Any],
        writers: Mapping[str, Writer],
        frame: int | None = None,
    ) -> dict[str, Path]:
        """`writers` are by ending, `.KIND.EXTENSION`. Return the files by KIND."""
        self._folder.mkdir(parents=True, exist_ok=True)
        wanted = _stem(source)
        if frame is not None:
            wanted, answer = f"{wanted}-frame{frame}", {"frame": frame, **answer}
        stem, draft, outdated = self._claim(wanted, stamp, {*_ENDINGS, *writers})
        names = {ending.split(".")[1]: stem + ending for ending in (*writers, ANSWER)}
        try:
            for ending, write in writers.items():
                with (draft / (stem + ending)).open("xb") as file:
                    write(file)
            outputs = {kind: encodable(name) for kind, name in names.items()}
            record = {"file": encodable(source), **answer, "outputs": outputs, "stamp": stamp}
            (draft / (stem + ANSWER)).write_bytes(to_json(record, inf_nan_mode="null") + b"\n")
            moves = [draft / name for name in names.values()]
            try:
                self._publish(outdated, moves)
            except (KeyboardInterrupt, SystemExit):
                self._publish(outdated, moves)
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return {kind: self._folder / name for kind, name in names.items()}

    def _publish(self, outdated: list[Path], drafts: list[Path]) -> None:
        """If this is interrupted, a second call finishes it."""
        while outdated:
            outdated[0].unlink(missing_ok=True)
            del outdated[0]
        for path in filter(Path.exists, drafts):
            path.rename(self._folder / path.name)

    def _claim(self, wanted: str, stamp: str, endings: set[str]) -> tuple[str, Path, list[Path]]:
        """A stem, a draft folder that keeps other runs off it, and the files to be replaced."""
        numbers = self._numbers.setdefault(_folded(wanted), count(1))
        while True:
            number = next(numbers)
            stem = wanted if number == 1 else f"{wanted}-{number}"
            if number > 1 and _folded(stem) in self._stems:
                continue
            key = hashlib.sha256(os.fsencode(_folded(stem))).hexdigest()[:16]
            draft = self._folder / f".{key}.partial"
            try:
                draft.mkdir()  # Atomic on every file system, which locks and links are not.
            except FileExistsError:
                continue
            own = self._earlier_files(stem, stamp)
            wanted_paths = [self._folder / (stem + ending) for ending in endings]
            alike = [other for it in wanted_paths for other in self._listed[_folded(it.name)]]
            others = filter(os.path.lexists, {*wanted_paths, *alike} - set(own))
            if not any(others) and self._inputs.isdisjoint(map(os.path.realpath, own)):
                return stem, draft, own
            draft.rmdir()

    def _earlier_files(self, stem: str, stamp: str) -> list[Path]:
        """Those of an earlier answer with this stamp, the answer first."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads((self._folder / (stem + ANSWER)).read_bytes())
            if record["stamp"] == stamp:
                prefix, names = encodable(stem), reversed(record["outputs"].values())
                endings = [name.removeprefix(prefix) for name in names]
                return [(self._folder / ANSWER).with_name(stem + it) for it in endings]
        return []


def stamp_of(source: Path, *variant: object) -> str:
    """A hash of the file's path and content, and of whatever else tells its results apart."""
    with source.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    identity = "\0".join(map(str, [os.path.realpath(source), content, *variant]))
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]


def is_result(path: Path, folder: Path) -> bool:
    """Whether an earlier run may have written `path` to the output `folder`."""
    return path.name.endswith(_ENDINGS) and path.parent.resolve() == folder.resolve()


def encodable(name: str | Path) -> str:
    """A name that is not valid Unicode cannot be written as JSON."""
    return str(name).encode(errors="backslashreplace").decode()


def _stem(path: Path) -> str:
    """DICOM files are often named by a UID, whose last number is no extension."""
    stem = path.name if path.suffix[1:].isdigit() else path.stem
    stem = Path(stem).stem if path.name.lower().endswith(".nii.gz") else stem
    while len(os.fsencode(stem)) > _LONGEST_STEM:
        stem = stem[:-1]
    return stem


def _folded(name: str) -> str:
    """What names have in common that Windows or macOS take for one."""
    return normalize("NFC", name).casefold()
