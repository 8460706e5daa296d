"""A frame's attributes and the header facts among them. A malformed one counts as missing."""

from contextlib import suppress
from functools import cache
from typing import Any

from pydicom import Dataset, Sequence, uid
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from dropweights.imaging.header import Header, standard_modality

# Words of a SOP class's name, and the modality that they imply. The first match counts.
_IMPLIED_MODALITIES = {
    " CT Image": "CT",
    " MR ": "MR",
    "Computed Radiography": "CR",
    "Digital X-Ray": "DX",
    "Mammography": "MG",
    "Breast": "MG",
    "Intra-Oral": "IO",
    "Ultrasound": "US",
    " US Volume": "US",
    "Nuclear Medicine": "NM",
    "Positron": "PT",
    " PET ": "PT",
    "Angiographic": "XA",
    " XA ": "XA",
    "Radiofluoroscopic": "RF",
    " XRF ": "RF",
    " RT Image": "RTIMAGE",
    " RT Dose": "RTDOSE",
    "Segmentation": "SEG",
    "Slide": "SM",
    "Microscopic": "GM",
    "Endoscopic": "ES",
    "Photographic": "XC",
    "Ophthalmic Photography": "OP",
    "Ophthalmic Tomography": "OPT",
    "Dermoscopic": "DMS",
}
_FRAME_TYPES = [f"{kind}FrameTypeSequence" for kind in ("MRImage", "CTImage", "PET", "XRay3D")]
_tag = cache(Tag)


def functional_group(dataset: Dataset, index: int, keyword: str) -> Dataset:
    """Where a macro's attributes are: the frame's functional group, the shared one, or the top."""
    for sequence, place in (("PerFrame", index), ("Shared", 0)):
        groups = _value(dataset, f"{sequence}FunctionalGroupsSequence") or []
        if place < len(groups) and (items := _value(groups[place], keyword)):
            item: Dataset = items[0]
            return item
    return dataset


def _value(dataset: Dataset, keyword: str) -> Any:
    """Several times as fast as `dataset.get(keyword)`, which a series calls for every slice."""
    tag = _tag(keyword)
    return dataset[tag].value if tag in dataset.keys() else None  # noqa: SIM118


class Attributes:
    """Tolerant access to the attributes of the frame `index`."""

    def __init__(self, dataset: Dataset, index: int) -> None:
        self._dataset, self._index = dataset, index

    def values(self, keyword: str, macro: str | None = None) -> list[Any]:
        with suppress(Exception):  # pydicom parses a value when it is first read.
            source = self._dataset
            if macro:
                source = functional_group(source, self._index, macro)
            value = _value(source, keyword)
            if value is not None and value != "":
                return list(value) if isinstance(value, MultiValue | Sequence | list) else [value]
        return []

    def text(self, keyword: str) -> str | None:
        return " ".join(map(str, self.values(keyword))).strip() or None

    def numbers(self, keyword: str, count: int | None, macro: str | None = None) -> list[float]:
        """`count` finite numbers, or none."""
        with suppress(TypeError, ValueError):
            found = [float(value) for value in self.values(keyword, macro)]
            if count in (None, len(found)) and all(abs(value) < 1e9 for value in found):
                return found
        return []


def read_facts(attributes: Attributes, meta: Dataset) -> Header:
    text = attributes.text
    sop_class = text("SOPClassUID") or Attributes(meta, 0).text("MediaStorageSOPClassUID")
    class_name = f" {uid.UID(sop_class or '').name}"
    implied = (term for words, term in _IMPLIED_MODALITIES.items() if words in class_name)
    device = text("DeviceSerialNumber") or text("StationName")
    scanner = filter(None, (text("Manufacturer"), text("ManufacturerModelName"), device))
    types = attributes.values("ImageType")
    types += [value for macro in _FRAME_TYPES for value in attributes.values("FrameType", macro)]
    return Header(
        modality=standard_modality(text("Modality") or next(implied, None)),
        sop_class=sop_class,
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        instance_uid=text("SOPInstanceUID"),
        patient_id=text("PatientID"),
        scanner=" / ".join(scanner) or None,
        body_part=text("BodyPartExamined") or _region(attributes),
        image_type=tuple(filter(None, (str(value).strip().upper() for value in types))),
        series_description=text("SeriesDescription"),
        protocol_name=text("ProtocolName"),
        study_description=text("StudyDescription"),
        burned_in_text=(text("BurnedInAnnotation") or "").upper() == "YES",
        for_processing="For Processing" in class_name
        or (text("PresentationIntentType") or "").upper() == "FOR PROCESSING",
    )


def _region(attributes: Attributes) -> str | None:
    codes = attributes.values("AnatomicRegionSequence", "FrameAnatomySequence")
    return Attributes(codes[0], 0).text("CodeMeaning") if codes else None
