"""Small MR series whose every identifier is marked, so that a leak can be searched for."""

import numpy as np
from pydicom import uid

from tests.imaging.encodings import PATIENT, dataset_of, item
from tests.shapes import draw_shape

ROOT_UID = "1.2.826.0.1.3680043.8.498.77"
SECRETS = (PATIENT, "Zyxwv", ROOT_UID, "ACC-77")

ORIENTATION = np.array([[0.8, 0.6, 0], [0, 0, -1]])
"""Oblique: along a row, and down a column."""
SPACING, STEP, CORNER = (0.5, 0.75), 2.0, np.array([10, -20, 30])


def mr_series(study, slices=3, number=1, pixels=None, **attributes):
    """Data sets of discs, or of `pixels`, which is [slices, rows, columns]."""
    if pixels is None:
        rng = np.random.default_rng([study, number])
        pixels = [np.asarray(draw_shape("disc", rng)) for _ in range(slices)]
    common = {
        "SOPClassUID": uid.MRImageStorage,
        "Modality": "MR",
        "AccessionNumber": f"ACC-77-{study}",
        "StudyInstanceUID": f"{ROOT_UID}.{study}",
        "SeriesInstanceUID": f"{ROOT_UID}.{study}.{number}",
        "FrameOfReferenceUID": f"{ROOT_UID}.{study}.0",
        "SeriesNumber": number,
        "ImageOrientationPatient": ORIENTATION.ravel().tolist(),
        "PixelSpacing": list(SPACING),
        "SliceThickness": STEP,
    }
    return [
        dataset_of(
            np.ascontiguousarray(plane),
            SOPInstanceUID=f"{ROOT_UID}.{study}.{number}.{index + 1}",
            InstanceNumber=index + 1,
            **{"ImagePositionPatient": position(index).round(4).tolist(), **common, **attributes},
        )
        for index, plane in enumerate(pixels)
    ]


def enhanced(images, order):
    """One multi-frame file with these slices, in this order."""
    first, pixels = images[0], np.stack([images[index].pixel_array for index in order])
    keep = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "Modality")
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
        PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing)],
    )
    places = [item(ImagePositionPatient=images[index].ImagePositionPatient) for index in order]
    return dataset_of(
        pixels,
        SOPClassUID=uid.EnhancedMRImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[item(PlanePositionSequence=[it]) for it in places],
        **{keyword: first[keyword].value for keyword in keep},
    )


def position(index):
    return CORNER + index * STEP * np.cross(*ORIENTATION)


def saved(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        dataset.save_as(folder / f"{dataset.SOPInstanceUID}.dcm", enforce_file_format=True)
    return folder


def items(dataset):
    """Every content item of a report."""
    for part in dataset.get("ContentSequence", ()):
        yield part
        yield from items(part)


def values(report, name):
    """The texts, numbers or code values of the items that have this concept name."""

    def value(item):
        if item.ValueType == "NUM":
            return float(item.MeasuredValueSequence[0].NumericValue)
        return item.get("TextValue") or item.ConceptCodeSequence[0].CodeValue

    named = (it for it in items(report) if "ConceptNameCodeSequence" in it)
    return [value(it) for it in named if it.ConceptNameCodeSequence[0].CodeMeaning == name]


def sources(report):
    """The UIDs of the source images that a report lists as its evidence."""
    (study,) = report.CurrentRequestedProcedureEvidenceSequence
    listed = (
        it for series in study.ReferencedSeriesSequence for it in series.ReferencedSOPSequence
    )
    return {
        it.ReferencedSOPInstanceUID for it in listed if "Segm" not in it.ReferencedSOPClassUID.name
    }


def predecessors(report):
    return {
        item.ReferencedSOPInstanceUID
        for study in report.get("PredecessorDocumentsSequence", ())
        for series in study.ReferencedSeriesSequence
        for item in series.ReferencedSOPSequence
    }
