import numpy as np
import pytest
from pydicom import uid

from dropweights.errors import ImageError
from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from tests.imaging.encodings import dicom, encapsulated, exif, item, lossless, picture, png, saved

GREY = picture()
FILES = lossless(GREY)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


def distance(source, reference=GREY, channels=1):
    rule = Preprocessing(size=32, channels=channels)
    ours, theirs = (prepare(each, rule).pixels.astype(int) for each in (source, reference))
    return np.abs(ours - theirs).max()


def shown(source, **options):
    return np.asarray(decode(source, **options).image).astype(int)


@pytest.mark.parametrize("name", FILES)
def test_every_encoding_gives_the_same_model_input(name):
    assert decode(FILES[name]).image.size == (64, 48)
    assert distance(FILES[name]) <= 1
    assert distance(FILES[name], channels=3) <= 1


@pytest.mark.parametrize("wrong", [GREY[::-1], GREY[:, ::-1], GREY.T, 255 - GREY])
def test_flipped_and_inverted_controls_fail(wrong):
    assert distance(dicom(wrong)) > 100


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("pixels", [GREY, GREY[..., None], COLOUR, GREY // 4 + 90])
def test_arrays_of_any_type_match_the_file(pixels, dtype):
    rounded_luma = pixels is COLOUR  # Only 8-bit colour is rounded before the stretch.
    assert distance(pixels.astype(dtype), saved(pixels.squeeze(), "PNG")) <= 1 + rounded_luma


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_an_array_and_its_file_show_the_same(channels, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (9, 7, channels), dtype)
    assert np.array_equal(shown(pixels), shown(png(pixels)))


def test_booleans_match_a_one_bit_file():
    assert np.array_equal(shown(GREY > 99), shown(saved(GREY > 99, "PNG")))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_orientation(orientation):
    stored = [GREY, GREY[:, ::-1], GREY[::-1, ::-1], GREY[::-1]]
    stored += [GREY.T, np.rot90(GREY), GREY[::-1, ::-1].T, np.rot90(GREY, -1)]
    data = saved(stored[orientation - 1], "JPEG", quality=100, exif=exif(orientation))
    assert np.abs(shown(data) - GREY).max() <= 2


def test_cmyk_jpeg():
    data = saved(decode(COLOUR).image.convert("CMYK"), "JPEG", quality=100)
    assert np.abs(shown(data) - COLOUR).mean() < 1


def test_stray_bytes_in_a_jpeg_are_harmless():
    data = saved(GREY, "JPEG")
    untidy = data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"trailer"
    assert np.array_equal(shown(untidy), shown(data))
    assert np.array_equal(shown(data[:-2] + bytes(100) + data[-2:]), shown(data))


@pytest.mark.parametrize(
    ("colour", "keep_rgb"), [("RGB", True), ("RGB", False), ("YBR_FULL_422", False)]
)
def test_jpeg_colour_in_dicom_is_converted_once(colour, keep_rgb):
    stream = saved(COLOUR, "JPEG", quality=100, subsampling=0, keep_rgb=keep_rgb)
    data = encapsulated(stream, COLOUR, uid.JPEGBaseline8Bit, colour)
    assert np.abs(shown(data) - COLOUR).mean() < 1


FRAMES = np.stack([GREY, GREY[::-1], 255 - GREY])
REST = {"save_all": True, "append_images": [decode(each).image for each in FRAMES[1:]]}


@pytest.mark.parametrize(
    "data",
    [
        dicom(FRAMES),
        dicom(FRAMES, syntax=uid.JPEGLSLossless),
        dicom(FRAMES, syntax=uid.DeflatedExplicitVRLittleEndian),
        dicom(FRAMES, EncapsulatedDocument=bytes(2**20)),
        saved(GREY, "TIFF", **REST),
        saved(GREY, "PNG", **REST),
    ],
    ids=["native", "JPEG-LS", "deflated", "long header", "TIFF", "PNG"],
)
def test_the_caller_names_the_frame(data):
    for index, expected in enumerate(FRAMES):
        assert np.array_equal(shown(data, frame=index), expected)
    for frame in (None, -1, 3):
        with pytest.raises(ImageError, match=r"frame option to one of 0\.\.2"):
            decode(data, frame=frame)


def test_each_frame_has_its_own_rescale():
    groups = [item(PixelValueTransformationSequence=[item(RescaleSlope=s)]) for s in (1, -1)]
    data = dicom(np.stack([GREY, GREY]), PerFrameFunctionalGroupsSequence=groups)
    assert np.array_equal(shown(data, frame=0), GREY)
    assert np.array_equal(shown(data, frame=1), 255 - GREY)


@pytest.mark.parametrize(
    ("function", "center", "width", "levels"),
    [
        ("LINEAR", 11, 1, [0, 0, 255, 255]),
        ("LINEAR", 10.1, 0.5, [0, 76, 255, 255]),
        ("LINEAR_EXACT", 12, 20, [0, 102, 229, 255]),
        ("SIGMOID", 20, 40, [30, 69, 128, 255]),
        ("UNKNOWN", 8, 16, [0, 170, 255, 255]),
    ],
)
def test_window_functions(function, center, width, levels):
    window = {"VOILUTFunction": function, "WindowCenter": center, "WindowWidth": width}
    data = dicom(np.array([[0, 10, 20, 99]], "u2"), **window)
    assert shown(data)[0] == pytest.approx(levels, abs=1)


def test_monochrome1_is_inverted_after_the_window():
    data = dicom(np.array([[0, 10, 20, 99]], "u2"), "MONOCHROME1", WindowCenter=8, WindowWidth=16)
    assert shown(data).tolist() == [[255, 85, 0, 0]]


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.parametrize(
    ("value", "term"), [("MR", "MR"), ("mr", "MR"), ("JO", "OTHER"), ("", None)]
)
def test_modality_is_a_defined_term(value, term):
    assert decode(dicom(GREY, Modality=value)).modality == term
