"""A mask as a binary SEG, and its uncertainty as a fractional one."""

from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from dropweights.dicom_results import wording
from dropweights.dicom_results.identity import derived_uid
from dropweights.dicom_results.result import Result, own_code
from dropweights.dicom_results.sources import Origin, stub
from dropweights.errors import ImageError
from dropweights.imaging.series.stack import Slice
from dropweights.segmentation.panel import CLASS_COLOURS

_UNCERTAINTY = own_code("epistemic", "Epistemic uncertainty")
_LARGEST_SPREAD = 0.5
"""Of the standard deviation of a probability."""


def binary_segmentation(result: Result, mask: NDArray[np.uint8]) -> Dataset:
    """`mask` is [slices, rows, columns], and class n becomes segment n."""
    segments = [
        _segment(result, number, name, codes.SCT.Tissue, result.code(name))
        for number, name in enumerate(result.classes[1:], 1)
    ]
    return _segmentation(result, "mask", mask, "BINARY", segments)


def fractional_segmentation(result: Result, epistemic: NDArray[np.float32]) -> Dataset:
    """The stored fraction is twice the epistemic uncertainty, which makes 1 its upper limit."""
    fractions = np.nan_to_num(epistemic / np.float32(_LARGEST_SPREAD), copy=False, nan=1)
    segment = _segment(result, 1, "uncertainty, not a finding", _UNCERTAINTY, _UNCERTAINTY)
    fractions.clip(0, 1, out=fractions)
    return _segmentation(result, "uncertainty", fractions[..., None], "FRACTIONAL", [segment])


def _segment(
    result: Result, number: int, label: str, category: Any, kind: hd.sr.CodedConcept
) -> hd.seg.SegmentDescription:
    answer = result.answer
    algorithm = hd.AlgorithmIdentificationSequence(
        answer.model, codes.DCM.ArtificialIntelligence, str(answer.version)
    )
    colour = hd.color.CIELabColor.from_rgb(*CLASS_COLOURS[3 * number : 3 * number + 3])
    label = wording.marked(answer, label)
    return hd.seg.SegmentDescription(
        number, label, category, kind, "AUTOMATIC", algorithm, display_color=colour
    )


def _segmentation(
    result: Result,
    role: str,
    pixels: NDArray[Any],
    kind: str,
    segments: list[hd.seg.SegmentDescription],
) -> Dataset:
    origin = result.origin
    planes = [_plane(origin, index) for index in range(len(origin.series.slices))]
    made = hd.seg.Segmentation(
        planes,
        pixels,
        kind,
        segments,
        content_label=role.upper(),
        content_description=wording.marked(result.answer, "software, not a medical device"),
        **result.naming(role),
    )
    slices = dict(zip((it.SOPInstanceUID for it in planes), origin.series.slices, strict=True))
    frames = made.PerFrameFunctionalGroupsSequence
    derivations = (it for frame in frames for it in frame.get("DerivationImageSequence", ()))
    # The frames of several segments share these items.
    for item in {id(it): it for each in derivations for it in each.SourceImageSequence}.values():
        _point_at(slices[item.ReferencedSOPInstanceUID], item)
    made.pop("SourceImageSequence", None)
    if "FrameOfReferenceUID" not in made:
        made.PatientOrientation = []
    made.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [
        _reference(it) for it in origin.instances()
    ]
    return result.in_study(made)


def _plane(origin: Origin, index: int) -> Dataset:
    """A slice as a plain single-frame image, for which the true source is put back afterwards.

    highdicom can then place any subset of a multi-frame file, and slices with patchy headers.
    """
    series = origin.series
    image, geometry = series.slices[index], series.slices[index].geometry
    plane = stub(image)
    plane.SOPClassUID, plane.SOPInstanceUID = uid.SecondaryCaptureImageStorage, f"2.25.{index}"
    plane.Modality, (plane.Rows, plane.Columns) = "OT", series.shape[1:]
    plane.LossyImageCompression = origin.valid("LossyImageCompression") or "00"
    if not (geometry.origin and geometry.directions and geometry.spacing):
        if len(series.slices) > 1:
            raise ImageError("a SEG of several slices needs their positions, which are missing")
        return plane
    down, across = geometry.directions[-2:]
    plane.SOPClassUID = uid.MRImageStorage
    plane.FrameOfReferenceUID = origin.attributes.text("FrameOfReferenceUID") or derived_uid(
        plane.SeriesInstanceUID, "frame of reference"
    )
    plane.ImagePositionPatient = _decimals(*geometry.origin)
    plane.ImageOrientationPatient = _decimals(*across, *down)
    plane.PixelSpacing = _decimals(*geometry.spacing[-2:])
    step = None if series.affine is None else float(np.linalg.norm(series.affine[:3, 0]))
    stated = origin.attributes.numbers("SliceThickness", 1, "PixelMeasuresSequence")
    (plane.SliceThickness,) = _decimals(next(it for it in (*stated, step, 1) if it and it > 0))
    return plane


def _decimals(*numbers: float) -> list[str]:
    return [format_number_as_ds(float(it)) for it in numbers]


def _point_at(image: Slice, item: Dataset) -> None:
    item.update(_reference(stub(image)))
    if image.frame is not None:
        item.ReferencedFrameNumber = image.frame + 1


def _reference(source: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = source.SOPClassUID
    item.ReferencedSOPInstanceUID = source.SOPInstanceUID
    return item
