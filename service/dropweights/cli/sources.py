"""What the paths on a command line stand for: images, frames or series."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dropweights.cli.answers import Name
from dropweights.cli.messages import report_skips
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.limits import Limits

if TYPE_CHECKING:
    from dropweights.imaging.series.stack import Series


@dataclass(frozen=True)
class Chosen:
    """What to ask about and what to call each, and the files that have failed already."""

    sources: Sequence[Any]
    names: Sequence[Name]
    failed: Sequence[tuple[Name, DropweightsError]] = ()


def image_files(names: Sequence[str], output: Path | None = None) -> list[Path]:
    """Walk the folders among `names`, and say what is skipped."""
    from dropweights.imaging.files import find_images

    paths = [Path(name) for name in names]
    found = find_images(paths)
    files, skipped = found.files, found.skipped
    if output:
        from dropweights.segmentation.output_folder import is_result

        results = {path for path in set(files) - set(paths) if is_result(path, output)}
        skipped += [(path, "a result of an earlier run") for path in sorted(results)]
        files = [path for path in files if path not in results]
    report_skips(skipped)
    if not files:
        raise InputError(f"there is no image in {', '.join(names)}")
    return files


def choose(
    files: Sequence[Path], given: Sequence[str], limits: Limits, series: bool, every_frame: bool
) -> Chosen:
    """`files` were found among the `given` paths."""
    if series:
        return _series(files, given, limits)
    return _frames(files, limits) if every_frame else Chosen(files, list(map(str, files)))


def _frames(files: Sequence[Path], limits: Limits) -> Chosen:
    from dropweights.imaging.series.frames import count_frames
    from dropweights.imaging.sources import FrameOf

    frames, failed = list[FrameOf](), list[tuple[Name, DropweightsError]]()
    for file in files:
        try:
            frames += [FrameOf(file, frame) for frame in range(count_frames(file, limits))]
        except ImageError as error:
            failed.append((str(file), error))
    return Chosen(frames, [(str(file), frame) for file, frame in frames], failed)


def _series(files: Sequence[Path], names: Sequence[str], limits: Limits) -> Chosen:
    """A picture such as a PNG is an error only if it was named outright."""
    from dropweights.imaging.series.search import NoSeriesError, find_series

    found, named = find_series(files, limits), set(map(Path, names))
    skipped, unread = found.skipped, dict[Path, DropweightsError]()
    for file, error in found.failed:
        assert isinstance(file, Path)
        if isinstance(error, NoSeriesError) and file not in named:
            skipped.append((file, "neither DICOM nor NIfTI"))
        else:
            unread[file] = error
    report_skips(skipped)
    if not (found.series or unread):
        raise InputError(f"there is no DICOM or NIfTI series in {', '.join(names)}")
    incomplete = _incomplete(found.series, unread)
    whole = [it for it in found.series if it not in incomplete]
    failed = [(str(file), error) for file, error in unread.items()]
    refusal = ImageError(
        "a file in the series' folder cannot be read, and may be one of its slices; "
        "export that file again, or remove it"
    )
    failed += [(_place(it), refusal) for it in found.series if it in incomplete]
    return Chosen(whole, list(map(_place, whole)), failed)


def _incomplete(found: Sequence["Series"], unread: Iterable[Path]) -> set["Series"]:
    """The stacks of a folder's only DICOM series, if a file that may be DICOM failed there."""
    beside: dict[Path, set[Series]] = {
        file.parent: set() for file in unread if not file.name.lower().endswith((".nii", ".nii.gz"))
    }
    for series in (it for it in found if len(it.sources) > 1):
        for folder in beside.keys() & {it.parent for it in series.sources if isinstance(it, Path)}:
            beside[folder].add(series)
    alone = (its for its in beside.values() if len({it.name.split("#")[0] for it in its}) == 1)
    return set().union(*alone)


def _place(series: "Series") -> str:
    """Its one file, or the folder that holds all of them."""
    files = [file for file in series.sources if isinstance(file, Path)]
    if len({file.is_absolute() for file in files}) > 1:
        files = [file.absolute() for file in files]
    return os.path.commonpath(files) or "."
