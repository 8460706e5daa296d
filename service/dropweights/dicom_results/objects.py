"""All the DICOM objects of one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO

from pydicom import Dataset

from dropweights.dicom_results.capture import secondary_capture
from dropweights.dicom_results.identity import Reference
from dropweights.dicom_results.masks import binary_segmentation, fractional_segmentation
from dropweights.dicom_results.report import structured_report
from dropweights.dicom_results.result import Result
from dropweights.dicom_results.sources import Origin
from dropweights.imaging.faults import guarded
from dropweights.imaging.quiet import quiet
from dropweights.imaging.series.stack import Series
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import Prediction
from dropweights.release.manifest import Code


@dataclass(frozen=True)
class ResultObject:
    """`role` is mask, uncertainty, capture or report, and `content` is a DICOM file."""

    role: str
    uid: str
    content: bytes = field(repr=False)


def result_objects(
    answer: Prediction,
    series: Series,
    class_codes: Mapping[str, Code],
    predecessors: Sequence[Reference] = (),
    limits: Limits = DEFAULT_LIMITS,
) -> list[ResultObject]:
    """In the order in which to send them: the report, which refers to the mask, is last.

    A referred segmentation has no SEG, since a viewer would show one as a finding, and an empty
    one as normal. The uncertainty's SEG needs the answer's `epistemic` map.
    """

    def make() -> list[ResultObject]:
        result, made = Result(answer, Origin(series, limits), class_codes, predecessors), {}
        if result.accepted and (found := answer.segmentation):
            made["mask"] = binary_segmentation(result, found.mask.reshape(series.shape))
            if (spread := found.maps.get("epistemic")) is not None:
                made["uncertainty"] = fractional_segmentation(result, spread.reshape(series.shape))
        made["capture"] = secondary_capture(result)
        made["report"] = structured_report(result, made.get("mask"))
        return [ResultObject(role, it.SOPInstanceUID, _encoded(it)) for role, it in made.items()]

    with quiet():
        return guarded(make)


def _encoded(dataset: Dataset) -> bytes:
    dataset.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()
