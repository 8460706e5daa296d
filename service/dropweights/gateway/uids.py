"""The few attributes that file an arriving image, read at the least cost."""

from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, NamedTuple

from pydicom import uid
from pydicom.filereader import data_element_generator
from pydicom.tag import Tag

from dropweights.imaging.dicom.attributes import Attributes
from dropweights.imaging.dicom.parsing import SAFE_REACH, read_header
from dropweights.imaging.faults import guarded
from dropweights.imaging.isolation import isolated
from dropweights.imaging.quiet import quiet
from dropweights.limits import Limits

_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "Manufacturer")
_TAGS = [Tag(keyword) for keyword in _KEYWORDS]
_LAST = int(max(_TAGS))


class Names(NamedTuple):
    study: str
    series: str
    image: str
    manufacturer: str


def quick_names(start: bytes, syntax: str) -> Names | None:
    """From the first bytes of a data set, if they are ordinary. It takes a fifth of the time."""
    passed = False

    def past(tag: int, *_: object) -> bool:
        nonlocal passed
        return (passed := int(tag) > _LAST)

    if syntax != uid.DeflatedExplicitVRLittleEndian:
        implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
        with suppress(Exception), quiet():
            found = data_element_generator(
                BytesIO(start[:SAFE_REACH]), implicit, little, past, specific_tags=list(_TAGS)
            )
            values = {int(it.tag): it.value or b"" for it in found}
            names = Names(*(values.get(int(it), b"").decode("ascii").strip("\0 ") for it in _TAGS))
            if passed and all(names[:3]):
                return names
    return None


def read_names(file: BinaryIO, limits: Limits) -> Names:
    """From a whole file, however it is written. An attribute that is missing is empty."""
    return guarded(lambda: _read(file, limits, SAFE_REACH), "DICOM file")


def _read(stream: BinaryIO, limits: Limits, reach: int) -> Names:
    with quiet():
        if header := read_header(stream, limits, reach, _LAST):
            return Names(*(Attributes(header.dataset, 0).text(it) or "" for it in _KEYWORDS))
    stream.seek(0)
    start = BytesIO(stream.read(limits.max_bytes))
    return isolated(_read, start, limits, -1, pixels=limits.max_pixels)
