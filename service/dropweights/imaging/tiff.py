"""TIFF as microscopes and scientific software write it: stacks, pyramids, channels and floats.

tifffile reads the layout and plain samples. Its other codecs would need the large imagecodecs
package, so Pillow reads palettes, CMYK, packed bits, LZW, JPEG and fax compression.
"""

from copy import copy
from dataclasses import replace
from io import BytesIO
from math import prod

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from dropweights.errors import ImageTooLargeError
from dropweights.imaging.arrays import Array
from dropweights.imaging.checks import check_size, choose_frame, damaged, unsupported
from dropweights.imaging.faults import interpreting
from dropweights.imaging.raster import read_raster, upright
from dropweights.imaging.scan import Raster
from dropweights.limits import Limits

_PLAIN_COLOURS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_PLAIN_CODECS = (
    COMPRESSION.NONE,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
)


def read_tiff(data: bytes, frame: int | None, limits: Limits, all_channels: bool) -> Raster:
    """One page, or one channel of a page that is not in colour. Call it in a worker.

    With `all_channels` and no `frame`, the pages of a file are taken as the channels of one image.
    """
    with _open(data) as file:
        pages, count = _pages(file)
        first, imagej = pages[0], file.imagej_metadata or {}

        def read(index: int) -> Raster:
            page, skipped = (pages[index], 0) if len(pages) > 1 else (first, index)
            return _read_page(data, page, skipped, limits, all_channels)

        if count > 1 and all_channels and frame is None:
            _check_samples(count * first.size, limits)
            if any(page.shape != first.shape or page.samplesperpixel > 1 for page in pages):
                choose_frame(frame, count)
            return Raster(np.dstack([read(index).pixels for index in range(count)]))
        if count > 1:
            return read(
                choose_frame(frame, count, "channels" if "channels" in imagej else "frames")
            )
        raster = read(0)
        coloured = first.photometric not in _PLAIN_COLOURS[:2]
        if coloured or raster.alpha or raster.pixels.ndim == 2 or (all_channels and frame is None):
            choose_frame(frame, 1)
            return raster
        channel = choose_frame(frame, raster.pixels.shape[2], "channels")
        return replace(raster, pixels=raster.pixels[..., channel])


def count_pages(data: bytes) -> int:
    """Call it in a worker."""
    with _open(data) as file:
        return _pages(file)[1]


def _open(data: bytes) -> TiffFile:
    # These formats make tifffile replace pages with lighter objects that have no tags.
    return TiffFile(BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)


def _pages(file: TiffFile) -> tuple[list[TiffPage], int]:
    """The pages that are described, and how many there are."""
    pages = _full_size([page.aspage() for page in file.pages])
    # Past 4 GB, ImageJ describes only the first image and writes the others after it.
    stated = (file.imagej_metadata or {}).get("images", 1)
    return pages, len(pages) if len(pages) > 1 else max(1, int(stated))


@interpreting("TIFF header")
def _full_size(pages: list[TiffPage]) -> list[TiffPage]:
    """Leave out thumbnails, transparency masks and the lower levels of a pyramid."""
    if not pages:
        raise damaged("TIFF file")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    width, height = pages[0].imagewidth, pages[0].imagelength
    unmarked_pyramid = all(
        page.imagewidth <= (width + 1) // 2
        and abs(page.imagewidth * height - page.imagelength * width) <= width + height
        for page in pages[1:]
    )
    return pages[:1] if unmarked_pyramid else pages


def _check_samples(count: int, limits: Limits) -> None:
    if count > 4 * limits.max_pixels:
        raise ImageTooLargeError(
            f"the image's channels hold {count:,} values, more than four times the limit of "
            f"{limits.max_pixels:,} pixels; send fewer channels or raise the limit"
        )


@interpreting("TIFF header")
def _read_page(
    data: bytes, page: TiffPage, skipped: int, limits: Limits, all_channels: bool
) -> Raster:
    check_size(page.imagewidth, page.imagelength, limits)
    _check_samples(page.size, limits)
    if page.imagedepth > 1 or (page.dtype is not None and page.dtype.kind == "c"):
        raise unsupported("TIFF with tiled volumes or complex numbers", "save it as plain pages")
    plain = page.photometric in _PLAIN_COLOURS and page.bitspersample in (1, 8, 16, 32, 64)
    if plain and page.compression in _PLAIN_CODECS and page.predictor <= 2:
        pixels = upright(_samples(page, skipped), page.tags.valueof("Orientation"))
        declared = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,)
    elif skipped:
        raise unsupported("an ImageJ stack of this kind with one header", "save it as OME-TIFF")
    else:
        try:
            raster = read_raster(data, "TIFF", page.treeindex[0], limits)
        except SyntaxError:  # How Pillow refuses a layout.
            raise unsupported(_describe(page), "save it uncompressed or with Deflate") from None
        if page.photometric not in _PLAIN_COLOURS:
            return raster
        pixels, declared = raster.pixels, raster.alpha
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    alpha = declared and pixels.shape[2:] == (colours + 1,) and _is_opacity(pixels[..., -1])
    if colours == 3 and pixels.ndim == 3 and not (alpha or all_channels):
        pixels = pixels[..., :3]
    return Raster(pixels, alpha, white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE)


@interpreting("TIFF data")
def _samples(page: TiffPage, skipped: int) -> Array:
    # tifffile fills missing strips with zeros.
    if len(page.dataoffsets) < prod(page.chunked) or not all(page.databytecounts):
        raise damaged("TIFF data")
    if skipped:
        if not page.is_contiguous:
            raise damaged("TIFF data")
        page = copy(page)
        page.dataoffsets = tuple(offset + skipped * page.nbytes for offset in page.dataoffsets)
    planes, _, height, width, samples = page.shaped
    pixels: Array = page.asarray(maxworkers=1).reshape(planes, height, width, samples)
    pixels = np.moveaxis(pixels, 0, 2).reshape(height, width, -1)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _is_opacity(channel: Array) -> bool:
    """Writers mark any fourth channel as alpha. A true one is more often opaque than in between."""
    opaque = np.count_nonzero(channel == channel.max())
    return bool(channel.max() > 0 and 2 * opaque >= np.count_nonzero(channel))


def _describe(page: TiffPage) -> str:
    codec = page.compression.name if isinstance(page.compression, COMPRESSION) else "unknown"
    colour = page.photometric.name if isinstance(page.photometric, PHOTOMETRIC) else "unknown"
    return (
        f"TIFF with {codec} compression, {colour} colour and "
        f"{int(page.samplesperpixel)} samples of type {page.dtype} in each pixel"
    )
