"""Images to batches of model input: the one way in for training, calibration and serving."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dropweights.cores import available_cores
from dropweights.errors import DropweightsError, ImageError
from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import BlankImageError
from dropweights.imaging.decoding import decode
from dropweights.imaging.faults import explain, guarded
from dropweights.imaging.geometry import Regridding
from dropweights.imaging.header import Header
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.imaging.rules import regridding_for, to_model_input
from dropweights.imaging.scan import Scan
from dropweights.imaging.series.reading import read_slices, read_volume
from dropweights.imaging.series.stack import Series
from dropweights.imaging.sources import ImageSource
from dropweights.limits import DEFAULT_LIMITS, Limits

BATCH_SIZE = 16


@dataclass(frozen=True, slots=True)
class ModelInput:
    """One image's or volume's pixels, [channels, ...], and its header's facts if it is DICOM.

    A tiled rule may turn the image and change its spacing. `to_source` and `from_source` move
    arrays between the two grids, by their last axes: floats smoothly, and masks to the nearest
    pixel. Where nothing moved, they return the array itself.
    """

    pixels: Pixels
    header: Header | None = None
    regridding: Regridding | None = None
    affine: Array | None = None
    """For a volume: from an index on the source's grid to DICOM's patient axes, in millimetres."""

    @property
    def modality(self) -> str | None:
        return self.header.modality if self.header else None

    @property
    def source_shape(self) -> tuple[int, ...]:
        """The lengths of the source's grid."""
        return self.regridding.source_shape if self.regridding else self.pixels.shape[1:]

    @property
    def turned_shape(self) -> tuple[int, ...]:
        """The same lengths, in the order of the axes of `pixels`."""
        return self.regridding.turned_shape if self.regridding else self.pixels.shape[1:]

    def turned(self, array: Array) -> Array:
        """From the source's grid to the orientation of `pixels`, at the source's spacing."""
        return self.regridding.turned(array) if self.regridding else array

    def to_source(self, array: Array) -> Array:
        return self.regridding.to_source(array) if self.regridding else array

    def from_source(self, array: Array) -> Array:
        return self.regridding.from_source(array) if self.regridding else array


def prepare(
    image: ImageSource | Series,
    preprocessing: Preprocessing,
    frame: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> ModelInput:
    """Decode an image and apply the input rule. Only a bad image raises `ImageError`."""
    if preprocessing.axes == 3:
        return _prepare_volume(image, preprocessing, frame, limits)
    assert not isinstance(image, Series), "a 2D model takes a series through prepare_slices"
    scan = decode(
        image,
        frame=frame,
        limits=limits,
        channels=preprocessing.source_channels,
        format_1=preprocessing.format_1,
    )
    return guarded(lambda: _input_of(scan, preprocessing))


def _input_of(scan: Scan, rule: Preprocessing) -> ModelInput:
    return ModelInput(to_model_input(scan, rule), scan.header, regridding_for(scan, rule))


def _prepare_volume(
    source: Any, preprocessing: Preprocessing, frame: int | None, limits: Limits
) -> ModelInput:
    from dropweights.imaging.series.search import one_series
    from dropweights.imaging.volume_rule import volume_input, volume_regridding

    if frame is not None:
        raise ImageError("a 3D model reads a whole series; leave out the frame option")
    scan = read_volume(one_series(source, limits), limits)
    regridding = volume_regridding(scan, preprocessing, limits)
    pixels = guarded(lambda: volume_input(scan, regridding, preprocessing))
    return ModelInput(pixels, scan.header, regridding, scan.affine)


def attempt(
    image: ImageSource, preprocessing: Preprocessing, frame: int | None, limits: Limits
) -> ModelInput | DropweightsError:
    """Like `prepare`, but a failure returns its error, so that other images can go on."""
    try:
        return prepare(image, preprocessing, frame, limits)
    except DropweightsError as error:
        return explain(error, None)


def batches(images: Iterable[ImageSource], size: int = BATCH_SIZE) -> Iterator[list[ImageSource]]:
    """An array is copied as it is drawn, since a camera or a video reader refills its buffer."""
    remaining = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
    while batch := list(islice(remaining, size)):
        yield batch


def prepare_batches(
    images: Iterable[ImageSource],
    preprocessing: Preprocessing,
    frame: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Iterator[list[ModelInput | DropweightsError]]:
    """Decode on every core, a batch at a time and in order. A failure yields its error."""
    # Images that keep their own size may be huge, so no more are held than can be decoded at once.
    size = available_cores() if preprocessing.tiled else BATCH_SIZE
    with ThreadPoolExecutor(available_cores()) as pool:
        for batch in batches(images, size):
            yield list(pool.map(lambda it: attempt(it, preprocessing, frame, limits), batch))


def prepare_slices(
    series: Series, preprocessing: Preprocessing, limits: Limits
) -> Iterator[dict[int, ModelInput]]:
    """Batches of a series' slices for a 2D model, by their place in it, without the blank ones."""

    def unless_blank(scan: Scan) -> ModelInput | None:
        try:
            return _input_of(scan, preprocessing)
        except BlankImageError:
            return None

    start, blank = 0, True
    channels, format_1 = preprocessing.source_channels, preprocessing.format_1
    for group in read_slices(series, unless_blank, limits, channels, format_1):
        if batch := {place: item for place, item in enumerate(group, start) if item}:
            blank = False
            yield batch
        start += len(group)
    if blank:
        raise ImageError("every slice of the series is blank")


def stack(inputs: Sequence[ModelInput]) -> Pixels:
    return np.array([item.pixels for item in inputs])
