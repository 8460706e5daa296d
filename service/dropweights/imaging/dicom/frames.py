"""One frame's stored values, from any supported transfer syntax."""

import struct
from io import SEEK_CUR, SEEK_END
from typing import Any, BinaryIO

import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from dropweights.errors import DropweightsError, ImageError
from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import damaged
from dropweights.imaging.dicom.parsing import ParsedFile, PixelElement
from dropweights.imaging.faults import interpreting
from dropweights.imaging.isolation import isolated
from dropweights.imaging.jpeg import read_jpeg
from dropweights.limits import Limits

Options = dict[str, Any]

# Each is named, so that a GPL plugin that happens to be installed is never used.
_PLUGINS = {
    uid.RLELossless: "pydicom",
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "gdcm"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
        "pylibjpeg",
    ),
}
SYNTAXES = frozenset([*_PLUGINS, *uid.UncompressedTransferSyntaxes])
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}
_LOSSY = {0xC0, 0xC1, 0xC2}
_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def check_syntax(syntax: uid.UID) -> None:
    if syntax not in SYNTAXES:
        # Only the standard's own names are quoted: any other value is the file's free text.
        name = syntax.name if syntax.type == "Transfer Syntax" else "private or unknown"
        raise ImageError(
            f"the transfer syntax ({name}) is not supported; export the image uncompressed"
        )


def read_frame(
    header: ParsedFile, element: PixelElement, index: int, limits: Limits
) -> tuple[Array, str]:
    """Values as [rows, columns] or [rows, columns, 3], and their photometric interpretation."""
    options: Options = as_pixel_options(header.dataset, pixel_keyword=element.keyword)
    options.setdefault("planar_configuration", 0)
    options["correct_unused_bits"] = False
    available = header.stream.seek(0, SEEK_END) - element.offset
    header.stream.seek(element.offset)
    if (element.length is None) != (header.syntax in _PLUGINS):
        raise ImageError("the pixel data does not match the transfer syntax; export the file again")
    shift = 0
    if element.length is None:
        pixels, colour = _compressed(header, options, index, limits)
    else:
        _check_length(header.stream, min(element.length, available), options)
        header.stream.seek(element.offset)
        wide = element.keyword == "PixelData" and options["bits_allocated"] > 16
        if wide and header.syntax == uid.ExplicitVRBigEndian:
            raise ImageError(
                "writers disagree on the word order of 32-bit big endian pixels; "
                "export the image as little endian"
            )
        options["pixel_vr"] = element.vr or "OW"
        pixels, found = get_decoder(header.syntax).as_array(
            header.stream, index=index, raw=True, **options
        )
        colour = str(found["photometric_interpretation"])
        with interpreting("DICOM header"):
            if header.dataset.get("HighBit"):
                shift = max(0, header.dataset.HighBit + 1 - options["bits_stored"])
    if pixels.dtype.kind == "f":
        return pixels, colour
    return _stored_bits(pixels, options["bits_stored"], shift), colour


def _stored_bits(pixels: Array, bits: int, shift: int) -> Array:
    """Drop overlay bits and extend the sign, whatever the decoder did."""
    spare = 8 * pixels.itemsize - bits
    if spare <= 0 or (pixels.dtype.kind == "u" and not shift and pixels.max() < 1 << bits):
        return pixels
    pixels = pixels if pixels.flags.writeable else pixels.copy()
    pixels <<= max(0, spare - shift)
    pixels >>= spare
    return pixels


@interpreting("DICOM header")
def _check_length(stream: BinaryIO, length: int, options: Options) -> None:
    subsampled = options["photometric_interpretation"] == "YBR_FULL_422"
    samples = 2 if subsampled else options["samples_per_pixel"]
    frame = options["rows"] * options["columns"] * samples * options["bits_allocated"] / 8
    excess = length - frame * options["number_of_frames"]
    if excess < 0:
        raise damaged("pixel data")
    if excess <= max(2, frame / 8):
        return
    # More is padding too, unless it looks like pixels that another size or count would explain.
    stream.seek(int(length - excess), SEEK_CUR)
    rest = np.frombuffer(stream.read(int(excess)), np.uint8)
    lines = (frame / options["rows"], frame / options["columns"])
    if (rest[4:] != rest[:-4]).any() and any(length % line == 0 for line in lines):
        raise ImageError(
            "there is more pixel data than Rows, Columns and Number of Frames describe; "
            "export the file again"
        )


def _compressed(
    header: ParsedFile, options: Options, index: int, limits: Limits
) -> tuple[Array, str]:
    syntax = header.syntax
    data = get_frame(
        header.stream,
        index,
        number_of_frames=options["number_of_frames"],
        extended_offsets=options.pop("extended_offsets", None),
    )
    shape = options["rows"], options["columns"], options["samples_per_pixel"]
    if syntax != uid.RLELossless:
        if b"\xff\xd9" not in data.rstrip(b"\0")[-64:]:
            raise damaged("compressed pixel data")
        if syntax in uid.JPEG2000TransferSyntaxes:
            _check_shape(_jpeg_2000_shape(data), shape)
        else:
            marker, segment = _jpeg_frame_header(data)
            with interpreting("compressed pixel data"):
                precision, *found = struct.unpack_from(">BHHB", segment)
            _check_shape(tuple(found), shape)
            if marker in _LOSSY and precision == 8:
                return _lossy_jpeg(data, segment, options, limits)
            if syntax == uid.JPEGExtended12Bit:
                # GDCM reads 12-bit JPEG, but pydicom passes it on only under another name.
                syntax = uid.JPEGBaseline8Bit
    return isolated(_decompress, str(syntax), data, options, pixels=shape[0] * shape[1])


def _check_shape(found: tuple[int, ...], declared: tuple[int, ...]) -> None:
    if found != declared:
        raise ImageError(
            "the compressed pixel data has another size than the header says; export it again"
        )


@interpreting("compressed pixel data")
def _jpeg_2000_shape(data: bytes) -> tuple[int, int, int]:
    """Rows, columns and components, from the SIZ segment (ISO 15444-1, A.5.1)."""
    start = data.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, components = struct.unpack_from(">4I16xH", data, start + 8)
    return bottom - top, right - left, components


@interpreting("compressed pixel data")
def _jpeg_frame_header(data: bytes) -> tuple[int, bytes]:
    """The start-of-frame marker of a JPEG or JPEG-LS stream, and its segment."""
    at = 2
    while data[at] == 0xFF:
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker in _START_OF_FRAME:
            return marker, data[at + 4 : at + 2 + length]
        at += 1 if marker == 0xFF else 2 + length
    raise damaged("compressed pixel data")


def _lossy_jpeg(data: bytes, segment: bytes, options: Options, limits: Limits) -> tuple[Array, str]:
    colour = options["photometric_interpretation"]
    if options["samples_per_pixel"] == 1:
        pixels = read_jpeg(data, limits)
        signed = options["pixel_representation"] and options["bits_allocated"] == 8
        return pixels.view(np.int8) if signed else pixels, colour
    if colour == "RGB" and segment[7::3] == b"\x11\x11\x11":
        # libjpeg takes unmarked colour for YCbCr. A marker in the stream still wins over this one.
        data = data[:2] + _ADOBE_RGB + data[2:]
    return read_jpeg(data, limits), "RGB"


def _decompress(syntax: str, data: bytes, options: Options) -> tuple[Array, str]:
    options["number_of_frames"] = 1
    decoder, plugin = get_decoder(syntax), _PLUGINS[uid.UID(syntax)]
    if plugin not in decoder.available_plugins:
        raise DropweightsError(f"the codec {plugin} cannot be loaded; check the installation")
    pixels, found = decoder.as_array(
        encapsulate([data]),
        index=0,
        raw=True,
        decoding_plugin=plugin,
        **options,
    )
    return pixels, str(found["photometric_interpretation"])
