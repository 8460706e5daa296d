"""A DICOM file's attributes, read without touching its pixels."""

import zlib
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from typing import BinaryIO

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset, read_preamble

from dropweights.imaging.checks import check_bytes, damaged
from dropweights.imaging.faults import interpreting
from dropweights.limits import Limits

SAFE_REACH = 2**19
"""Parsing can take a hundred times a header's size in memory, so a longer one is for a worker."""
ROWS = 0x00280010

_PIXEL_TAGS = {
    0x7FE00008: "FloatPixelData",
    0x7FE00009: "DoubleFloatPixelData",
    0x7FE00010: "PixelData",
}


@dataclass(frozen=True)
class PixelElement:
    """Where the pixels lie in the stream. `length` is None for compressed fragments."""

    keyword: str
    vr: str | None
    offset: int
    length: int | None


@dataclass(frozen=True)
class ParsedFile:
    """The attributes that come before the pixels, and the stream to read those from."""

    dataset: Dataset
    syntax: uid.UID
    stream: BinaryIO
    pixels: PixelElement | None


def read_header(
    stream: BinaryIO, limits: Limits, reach: int = -1, last: int = 0xFFFFFFFF
) -> ParsedFile | None:
    """Read up to the pixels or past the tag `last`. Return None if neither is within `reach` bytes.

    `pydicom.dcmread` would inflate a deflated file without a limit.
    """
    stream.seek(0)
    read_preamble(stream, force=True)
    meta = FileMetaDataset(read_dataset(stream, False, True, stop_when=lambda t, *_: t.group != 2))
    syntax = uid.UID(meta.get("TransferSyntaxUID") or "")
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        stream = _inflate(stream, limits)
    start = stream.tell()
    head = stream if reach < 0 else BytesIO(stream.read(reach))
    if not syntax:
        first = head.read(1)
        head.seek(-len(first), 1)
        syntax = uid.ExplicitVRBigEndian if first == b"\0" else uid.ImplicitVRLittleEndian
    meta.TransferSyntaxUID = syntax
    pixels, arrived = None, False

    def at_end(tag: int, vr: str | None, length: int) -> bool:
        nonlocal pixels, arrived
        if keyword := _PIXEL_TAGS.get(int(tag)):
            offset = head.tell() + (0 if head is stream else start)
            pixels = PixelElement(keyword, vr, offset, None if length == 0xFFFFFFFF else length)
        arrived = pixels is not None or int(tag) > last
        return arrived

    cut_short = head is not stream and bool(stream.read(1))
    try:
        # pydicom corrects a wrong guess between implicit and explicit value representations.
        implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
        dataset = read_dataset(head, implicit, little, stop_when=at_end)
    except Exception:
        if cut_short:
            return None
        raise damaged("DICOM header") from None
    if cut_short and not arrived:
        return None
    dataset.file_meta = meta
    return ParsedFile(dataset, syntax, stream, pixels)


def other_content(dataset: Dataset) -> str | None:
    """What a file holds in place of an image. None for an image, also for one that is cut short."""
    if dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        return "a DICOMDIR index"
    kind = uid.UID(dataset.get("SOPClassUID") or "")
    if not kind or "Image" in kind.name or ROWS in dataset or "SOPInstanceUID" not in dataset:
        return None
    # Only the standard's own names are quoted: any other value is the file's free text.
    name = kind.name.removesuffix(" Storage") if kind.type == "SOP Class" else "private"
    return f"a DICOM object ({name})"


@interpreting("deflated DICOM file")
def _inflate(stream: BinaryIO, limits: Limits) -> BytesIO:
    inflater, inflated = zlib.decompressobj(-zlib.MAX_WBITS), BytesIO()
    while not inflater.eof:
        chunk = inflater.unconsumed_tail or stream.read(2**16)
        if not inflated.write(inflater.decompress(chunk, 2**20)) and not chunk:
            raise damaged("deflated DICOM file")
        check_bytes(inflated.seek(0, SEEK_END), limits, "the file, once inflated,")
    inflated.seek(0)
    return inflated
