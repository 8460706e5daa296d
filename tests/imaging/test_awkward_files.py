"""Valid files of kinds that are easily misread."""

from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from dropweights.errors import ImageError
from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from tests.imaging.encodings import dicom, item, lut, picture, saved
from tests.requirements import need_data

GREY = picture()
DEEP = GREY.astype("u2") * 16
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
STACK = np.stack([DEEP, DEEP[::-1], DEEP[:, ::-1], 4080 - DEEP])
FAINT = np.random.default_rng(0).integers(0, 100, GREY.shape, "u2")
FORMAT_1 = Preprocessing(rule="stretch-tile-1", size=32)


def tiff(*pages, **options):
    """Each page is an array, or an array with options of its own."""
    whole = {key: options.pop(key) for key in ("bigtiff", "byteorder", "imagej") if key in options}
    with tifffile.TiffWriter(file := BytesIO(), **whole) as writer:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            writer.write(pixels, **options, **own)
    return file.getvalue()


def shown(source, **options):
    return np.asarray(decode(source, **options).upright_image())


ANGIOGRAM = {"ModalityLUTSequence": lut(np.arange(256) ** 2)}
FOUR_CHANNELS = tiff(np.dstack([COLOUR.astype("u2") * 16, FAINT]), photometric="rgb")
ONE_HEADER = tiff(STACK, imagej=True, truncate=True, metadata={"axes": "ZYX"})
FILES = {
    "float RGB": (tiff(COLOUR / np.float32(255), photometric="rgb"), COLOUR),
    "deep RGB in planes": (
        tiff(COLOUR.transpose(2, 0, 1).astype("u2"), photometric="rgb", planarconfig="separate"),
        COLOUR,
    ),
    "big endian BigTIFF": (tiff(DEEP, bigtiff=True, byteorder=">", compression="zlib"), GREY),
    "big endian doubles": (tiff(GREY / 7, byteorder=">"), GREY),
    "half floats in tiles": (tiff(GREY.astype("f2"), tile=(16, 16)), GREY),
    "pyramid": (tiff(COLOUR, (COLOUR[::2, ::2], {"subfiletype": 1})), COLOUR),
    "unmarked pyramid": (tiff(DEEP, DEEP[::2, ::2], DEEP[::4, ::4]), GREY),
    "thumbnail first": (tiff((GREY[::4, ::4], {"subfiletype": 1}), DEEP), GREY),
    "LZW pyramid": (
        saved(
            GREY,
            "TIFF",
            compression="tiff_lzw",
            save_all=True,
            append_images=[Image.new("L", (32, 24))],
        ),
        GREY,
    ),
    "four channels": (FOUR_CHANNELS, COLOUR),
    "true alpha": (
        tiff(np.dstack([COLOUR, (GREY > 99) * np.uint8(255)]), photometric="rgb"),
        COLOUR * (GREY > 99)[..., None],
    ),
    "float window of width 1": (
        dicom(GREY / np.float32(255), WindowCenter=0.5, WindowWidth=1),
        GREY,
    ),
    "rescaled window of width 1": (
        dicom(GREY, RescaleSlope="0.0039215686", WindowCenter=0.5, WindowWidth=1),
        GREY,
    ),
    "blank LUTs": (dicom(DEEP, ModalityLUTSequence=[item()], VOILUTSequence=[item()]), GREY),
    "padding of a whole frame": (dicom(GREY, PixelData=GREY.tobytes() + bytes(GREY.size)), GREY),
    "padding of leftovers": (dicom(GREY, PixelData=GREY.tobytes() + GREY.tobytes()[:1002]), GREY),
    "XA": (dicom(GREY, SOPClassUID=uid.XRayAngiographicImageStorage, **ANGIOGRAM), GREY),
    "XRF": (dicom(GREY, SOPClassUID=uid.XRayRadiofluoroscopicImageStorage, **ANGIOGRAM), GREY),
}


@pytest.mark.parametrize("name", FILES)
def test_the_file_shows_the_right_picture(name):
    data, right = FILES[name]
    assert np.array_equal(shown(data), right)
    assert prepare(data, FORMAT_1).pixels.shape == (1, 48, 64)


def test_hot_pixels_are_clipped_in_the_picture():
    hot = GREY.astype("u2") + 100
    hot[30:32, 10:12] = hot[0, 63] = 65535
    assert np.array_equal(shown(tiff(hot)), (hot - 100).clip(0, 255))


@pytest.mark.parametrize(
    ("data", "noun"),
    [
        (ONE_HEADER, "frames"),
        (tiff(STACK, imagej=True, metadata={"axes": "CYX"}), "channels"),
        (tiff(STACK, photometric="minisblack", planarconfig="separate"), "channels"),
        (tiff(np.dstack(STACK), photometric="minisblack", planarconfig="contig"), "channels"),
    ],
    ids=["ImageJ, one header", "ImageJ, channels", "planes", "interleaved"],
)
def test_one_of_several_planes_must_be_chosen(data, noun):
    with pytest.raises(ImageError, match=rf"4 {noun}; .* 0\.\.3"):
        decode(data)
    for index, plane in enumerate(STACK):
        assert np.array_equal(decode(data, frame=index).stored, plane)
    assert np.array_equal(decode(data, channels=(3, 0)).stored, np.dstack(STACK[[3, 0]]))
    with pytest.raises(ImageError, match="channel 4"):
        decode(data, channels=(4,))


def test_a_stack_that_lost_its_end_is_refused():
    with pytest.raises(ImageError, match="truncated"):
        decode(ONE_HEADER[:-100], frame=3)


def test_a_valid_file_that_is_not_supported_is_not_called_damaged():
    data = bytearray(tiff(COLOUR / np.float32(255), photometric="rgb"))
    with tifffile.TiffFile(BytesIO(data)) as file:
        data[file.pages[0].tags["Compression"].valueoffset] = tifffile.COMPRESSION.LZW
    with pytest.raises(ImageError, match=r"LZW compression.*float32.* is not supported"):
        decode(bytes(data))


def test_format_1_rules_read_files_as_they_were_certified_to():
    def old(data):
        return np.asarray(decode(data, format_1=True).image)

    assert np.array_equal(old(ONE_HEADER), GREY)
    assert old(FOUR_CHANNELS).mean() < 0.6 * COLOUR.mean()
    assert np.array_equal(old(FILES["XA"][0]), np.round(GREY.astype(int) ** 2 / 255))
    assert np.array_equal(old(FILES["float window of width 1"][0]), (GREY > 0) * 255)
    assert old(tiff(np.where(FAINT == 0, 65535, GREY.astype("u2")))).mean() < 5


def test_the_public_awkward_files():
    folder = need_data("awkward")
    pictures = [path for path in folder.glob("right/*") if not path.name.startswith("mask")]
    assert len(pictures) == 10
    for path in pictures:
        with Image.open(path) as right:
            assert np.abs(shown(folder / path.stem) - np.array(right, int)).max() <= 1, path.stem
    assert shown(folder / "non-square-pixels.dcm").shape == (96, 128)
    for name, cause in (("two-channels", "2 channels"), ("imagej-one-ifd-stack", "3 frames")):
        with pytest.raises(ImageError, match=cause):
            decode(folder / f"{name}.tif")
