"""One frame of a DICOM file, grey or colour, as a scan."""

from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array, by_rows, identity
from dropweights.imaging.checks import check_size, choose_frame, damaged, unsupported
from dropweights.imaging.dicom.attributes import Attributes, read_facts
from dropweights.imaging.dicom.frames import check_syntax, read_frame
from dropweights.imaging.dicom.grey import grey_curves
from dropweights.imaging.dicom.parsing import (
    SAFE_REACH,
    ParsedFile,
    PixelElement,
    other_content,
    read_header,
)
from dropweights.imaging.dicom.placement import read_geometry, read_shutter
from dropweights.imaging.faults import interpreting
from dropweights.imaging.geometry import Regridding
from dropweights.imaging.isolation import isolated
from dropweights.imaging.scan import Scan, choose_channels, own_range
from dropweights.limits import Limits

_SAMPLES = {
    **dict.fromkeys(("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"), 1),
    **dict.fromkeys(("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"), 3),
}


def read_dicom(
    stream: BinaryIO,
    frame: int | None,
    limits: Limits,
    channels: tuple[int, ...] | None,
    format_1: bool,
) -> Scan:
    """Read the header and one frame; the other frames stay where they are."""
    if header := read_header(stream, limits, SAFE_REACH):
        scan = frame_scan(header, frame, limits, format_1)
    else:
        stream.seek(0)
        job = stream.read(), frame, limits, format_1
        scan = isolated(_read_whole, *job, pixels=limits.max_pixels)
    return replace(scan, stored=choose_channels(scan.stored, channels)) if channels else scan


def _read_whole(data: bytes, frame: int | None, limits: Limits, format_1: bool) -> Scan:
    header = read_header(BytesIO(data), limits)
    assert header
    return frame_scan(header, frame, limits, format_1)


def frame_scan(header: ParsedFile, frame: int | None, limits: Limits, format_1: bool) -> Scan:
    dataset = header.dataset
    element, index = locate(header, frame, limits)
    pixels, colour = read_frame(header, element, index, limits)
    attributes = Attributes(dataset, index)
    facts = read_facts(attributes, dataset.file_meta)
    geometry, shuttered = read_geometry(attributes, facts.modality), None
    if not format_1:
        height, width = Regridding.upright(pixels.shape[:2], geometry, square=True).shape
        check_size(width, height, limits)
        shuttered = read_shutter(attributes, pixels.shape[:2], geometry.aspect)
    if colour.startswith("MONOCHROME"):
        rescale, display = grey_curves(pixels, dataset, index, facts, shuttered, format_1)
        return Scan(pixels, display, rescale, shuttered, geometry, facts)
    if colour == "PALETTE COLOR":
        pixels = _apply_palette(pixels, dataset)
    elif colour.startswith("YBR_FULL"):
        if pixels.dtype != np.uint8:
            raise unsupported("YBR colour deeper than 8 bits", "export the image as RGB")
        pixels = by_rows(lambda rows: convert_color_space(rows, "YBR_FULL", "RGB"), pixels)
    return Scan(pixels, own_range(pixels, format_1), identity, shuttered, geometry, facts)


@interpreting("DICOM header")
def locate(header: ParsedFile, frame: int | None, limits: Limits) -> tuple[PixelElement, int]:
    """Check that the header describes an image, and find the frame's index."""
    dataset = header.dataset
    check_syntax(header.syntax)
    if "Rows" in dataset and "Columns" in dataset:
        check_size(dataset.Columns, dataset.Rows, limits)
    elif header.pixels:
        raise damaged("DICOM header")
    if header.pixels is None:
        if content := other_content(dataset):
            raise ImageError(f"the file is {content}, with no pixel data; give an image instead")
        raise ImageError("the DICOM file has no pixel data; export or copy the file again")
    colour = str(dataset.get("PhotometricInterpretation"))
    if _SAMPLES.get(colour) != dataset.setdefault("SamplesPerPixel", 1).value:
        raise ImageError(
            "the photometric interpretation is missing, unsupported or does not fit the samples; "
            "export the image as MONOCHROME2 or RGB"
        )
    return header.pixels, choose_frame(frame, int(dataset.get("NumberOfFrames") or 1))


@interpreting("colour palette")
def _apply_palette(pixels: Array, dataset: Dataset) -> Array:
    palette = dataset.group_dataset(0x0028)
    palette.file_meta = dataset.file_meta
    if pixels.itemsize > 2:
        raise damaged("DICOM header")
    values = np.arange(int(pixels.min()), int(pixels.max()) + 1)
    colours = apply_color_lut(values, palette)[:, :3]
    big_endian = dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian
    if big_endian and "RedPaletteColorLookupTableData" in palette:
        colours = colours.byteswap()  # pydicom reads these words as little endian.
    table = np.zeros((2**16, 3), np.uint8)
    table[values] = colours >> 8 if colours.max() > 255 else colours
    return by_rows(lambda rows: table.take(rows, axis=0), pixels)
