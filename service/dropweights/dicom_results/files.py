"""Result objects for files on disk, as `predict --output` writes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

from dropweights.dicom_results.objects import result_objects
from dropweights.dicom_results.sources import alone
from dropweights.errors import ImageError
from dropweights.imaging.series.search import find_series
from dropweights.imaging.series.stack import Series
from dropweights.imaging.sources import FrameOf
from dropweights.limits import Limits
from dropweights.prediction import Prediction
from dropweights.release.manifest import Code
from dropweights.segmentation.output_folder import DICOM, Writer


@dataclass(frozen=True)
class DicomFiles:
    """`frame` is the one that was asked of every file."""

    class_codes: Mapping[str, Code]
    frame: int | None
    limits: Limits

    def writers(self, source: Path | FrameOf | Series, answer: Prediction) -> dict[str, Writer]:
        series = source if isinstance(source, Series) else self._one_slice(source)
        made = result_objects(answer, series, self.class_codes, limits=self.limits)
        return {DICOM[it.role]: methodcaller("write", it.content) for it in made}

    def _one_slice(self, source: Path | FrameOf) -> Series:
        file, frame = source if isinstance(source, FrameOf) else (source, self.frame)
        for series in find_series([file], self.limits).series:
            for image in series.slices:
                if (image.frame or 0) == (frame or 0):
                    return alone(series, image)
        raise ImageError("DICOM results need DICOM images; leave out --dicom")
