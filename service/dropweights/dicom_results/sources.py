"""What result objects take from their source's header, which may be patchy or invalid."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from dropweights.errors import ImageError
from dropweights.imaging.dicom.attributes import Attributes
from dropweights.imaging.dicom.parsing import read_header
from dropweights.imaging.series.stack import Series, Slice, whole_files
from dropweights.imaging.sources import opened
from dropweights.limits import Limits

_IDENTIFIERS = ("PatientID", "PatientName", "AccessionNumber", "StudyID")
"""A PACS matches on these, so they are copied as they are, even if they are not valid."""
_REQUIRED = ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "ReferringPhysicianName")
_OPTIONAL = ("IssuerOfPatientID", "PatientAge", "StudyDescription")
_ISSUERS = ("IssuerOfAccessionNumberSequence", "IssuerOfPatientIDQualifiersSequence")
_TERMS = {
    "PatientSex": ("M", "F", "O"),
    "Laterality": ("L", "R"),
    "LossyImageCompression": ("00", "01"),
}


class Origin:
    """The series that was answered, with the attributes of its first file."""

    def __init__(self, series: Series, limits: Limits) -> None:
        headers = [it.header for it in series.slices]
        if not all(it and it.study_uid and it.series_uid and it.instance_uid for it in headers):
            raise ImageError("DICOM results need DICOM images with study, series and instance UIDs")
        first, limits = series.slices[0], whole_files(limits)
        with opened(first.source, limits) as stream:
            parsed = read_header(stream, limits)
        assert parsed
        self.series, self.limits = series, limits
        self.attributes = Attributes(parsed.dataset, first.frame or 0)

    def valid(self, keyword: str) -> str:
        """The attribute's value, or nothing in place of one that the standard does not allow."""
        with suppress(ValueError):
            (value,) = map(str, self.attributes.values(keyword))
            kind = dictionary_VR(keyword)
            if kind in ("DA", "TM"):  # Before DICOM 3.0 they had separators.
                value = value.replace("." if kind == "DA" else ":", "")
                (DA if kind == "DA" else TM)(value)
            validate_value(kind, value, config.RAISE)
            return value if value in _TERMS.get(keyword, [value]) else ""
        return ""

    def patient_and_study(self) -> Dataset:
        found = Dataset()
        for keyword in _IDENTIFIERS:
            setattr(found, keyword, "\\".join(map(str, self.attributes.values(keyword))))
        for keyword in (*_REQUIRED, *_OPTIONAL):
            if (value := self.valid(keyword)) or keyword in _REQUIRED:
                setattr(found, keyword, value)
        for keyword in _ISSUERS:
            if items := deepcopy(self.attributes.values(keyword)[:1]):
                setattr(found, keyword, items)
        return found

    def instances(self) -> list[Dataset]:
        """A stub of each source file."""
        return list({it.SOPInstanceUID: it for it in map(stub, self.series.slices)}.values())


def alone(series: Series, image: Slice) -> Series:
    """One of its slices, as the source of an answer about that image."""
    shape = (1, *series.shape[1:])
    return replace(series, slices=(image,), shape=shape, affine=None, fault="one_slice")


def stub(image: Slice) -> Dataset:
    """The UIDs of a slice, with a blank patient, so that highdicom has nothing to object to."""
    assert image.header
    found = Dataset()
    for keyword in (*_IDENTIFIERS, *_REQUIRED):
        setattr(found, keyword, None)
    found.StudyInstanceUID = image.header.study_uid
    found.SeriesInstanceUID = image.header.series_uid
    found.SOPInstanceUID, found.SOPClassUID = image.header.instance_uid, image.header.sop_class
    return found
