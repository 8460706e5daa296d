"""A classifier's answer for every frame, without reading a long file once for each of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from dropweights.errors import DeadlineError, DropweightsError, ImageError, OverloadedError
from dropweights.imaging.series.search import find_series
from dropweights.imaging.series.stack import Series
from dropweights.imaging.sources import FrameOf
from dropweights.limits import Limits
from dropweights.prediction import Prediction

Outcomes = Iterator[Prediction | DropweightsError]


def answer_frames(
    many: Callable[[Iterable[FrameOf]], Outcomes],
    whole: Callable[[Series], Prediction],
    limits: Limits,
    frames: Iterable[FrameOf],
) -> Outcomes:
    """`frames` has all of a file's frames together and in order."""
    files = [list(own) for _, own in groupby(frames, lambda it: it.file)]
    for several, run in groupby(files, lambda own: len(own) > 1):
        if not several:
            yield from many([own[0] for own in run])
            continue
        for own in run:
            found = _as_slices(own[0].file, whole, limits)
            yield from found if len(found) == len(own) else many(own)


def _as_slices(
    file: Path, whole: Callable[[Series], Prediction], limits: Limits
) -> Sequence[Prediction]:
    """Nothing if the file is no series or fails as one. Each frame is then tried alone."""
    try:
        by_frame = {
            place.frame or 0: answer
            for series in find_series([file], limits).series
            for place, answer in zip(series.slices, whole(series).slices or (), strict=True)
        }
    except (ImageError, OverloadedError, DeadlineError):
        return []
    return [by_frame[frame] for frame in sorted(by_frame)]
