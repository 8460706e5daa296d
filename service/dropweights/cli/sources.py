"""What the paths on a command line stand for: images, frames or series."""

import os
from collections.abc import Sequence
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
    skipped, failed = found.skipped, list[tuple[Name, DropweightsError]]()
    for file, error in found.failed:
        if isinstance(error, NoSeriesError) and isinstance(file, Path) and file not in named:
            skipped.append((file, "neither DICOM nor NIfTI"))
        else:
            failed.append((str(file), error))
    report_skips(skipped)
    if not (found.series or failed):
        raise InputError(f"there is no DICOM or NIfTI series in {', '.join(names)}")
    return Chosen(found.series, list(map(_place, found.series)), failed)


def _place(series: "Series") -> str:
    """Its one file, or the folder that holds all of them."""
    files = [file for file in series.sources if isinstance(file, Path)]
    if len({file.is_absolute() for file in files}) > 1:
        files = [file.absolute() for file in files]
    return os.path.commonpath(files) or "."
