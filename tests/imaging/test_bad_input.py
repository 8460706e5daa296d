import logging
import random
import struct
import subprocess
import sys
import traceback
import warnings

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import get_frame

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from dropweights.limits import Limits
from tests.imaging.encodings import (
    PATIENT,
    dataset_of,
    dicom,
    encapsulated,
    lossless,
    non_image,
    picture,
    png,
    saved,
)

GREY = picture()
FILES = lossless(GREY)
JPEG = saved(GREY, "JPEG", quality=95)
J2K = saved(GREY, "JPEG2000", no_jp2=True)
RULE = Preprocessing(size=16)


def cut(stream):
    """Two thirds of a stream, closed with an end marker as some archives do."""
    return stream[: len(stream) * 2 // 3] + b"\xff\xd9"


def stream_of(syntax):
    dataset = dataset_of(GREY)
    dataset.compress(syntax)
    return get_frame(dataset.PixelData, 0)


REFUSALS = {
    "empty": (b"", "empty"),
    "text": (b"file,label\n", "not a DICOM"),
    "report": (non_image(uid.BasicTextSRStorage), r"\(Basic Text SR\), with no pixel data"),
    "index": (non_image(uid.MediaStorageDirectoryStorage), "DICOMDIR"),
    "header alone": (non_image(uid.MRImageStorage), "no pixel data; export"),
    "video": (encapsulated(b"00", GREY, uid.MPEG2MPML), "MPEG2.*not supported"),
    "constant": (dicom(np.full((8, 8), 900, "u2")), "constant"),
    "constant colour": (np.full((8, 8, 3), (9, 99, 200), "u1"), "constant"),
    "NaN array": (np.where(GREY == 0, np.nan, GREY), "NaN"),
    "NaN TIFF": (saved(np.where(GREY == 0, np.nan, GREY).astype("f4"), "TIFF"), "NaN"),
    "infinite DICOM": (dicom(np.where(GREY == 0, np.inf, GREY).astype("f4")), "infinite"),
    "channels first": (np.zeros((3, 9, 9)), "shape"),
    "no rows": (np.zeros((0, 9)), "no pixels"),
    "complex": (np.zeros((9, 9), complex), "real numbers"),
    "list": ([[1, 2]], "pass a path"),
    "missing": ("/nowhere/scan.dcm", "no such file"),
    "folder": ("/", "folder"),
    "ambiguous words": (dicom(GREY.astype(">u4"), syntax=uid.ExplicitVRBigEndian), "word order"),
    "too many rows": (dicom(GREY, Rows=49), "truncated"),
    "too few columns": (dicom(GREY, Columns=32), "more pixel data"),
    "short PNG": (png(GREY[..., None], height=60), "truncated"),
    "thread of pixels": (np.zeros((70_000, 1), "u1"), "no side"),
    "untidy closed JPEG": (cut(JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)), "truncated"),
    "JPEG with a repeated block": (JPEG[:-2] + JPEG[-400:], "damaged"),
    "closed JPEG": (cut(JPEG), "truncated"),
    "closed JPEG in DICOM": (encapsulated(cut(JPEG), GREY, uid.JPEGBaseline8Bit), "truncated"),
    "closed JPEG 2000": (encapsulated(cut(J2K), GREY, uid.JPEG2000Lossless), "truncated"),
    "closed JPEG-LS": (
        encapsulated(cut(stream_of(uid.JPEGLSLossless)), GREY, uid.JPEGLSLossless),
        "truncated",
    ),
    "short RLE": (
        encapsulated(cut(stream_of(uid.RLELossless)), GREY, uid.RLELossless),
        "truncated",
    ),
    "huge codestream": (
        encapsulated(J2K[:8] + struct.pack(">2I", 60000, 60000) + J2K[16:], GREY, uid.JPEG2000),
        "another size",
    ),
    "frames that the header omits": (dicom(np.stack([GREY] * 2), NumberOfFrames=1), "more pixel"),
    "transposed codestream": (encapsulated(JPEG, GREY.T, uid.JPEGBaseline8Bit), "another size"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_the_error_names_the_cause(name):
    source, cause = REFUSALS[name]
    with pytest.raises(ImageError, match=cause) as caught:
        prepare(source, RULE)
    assert "nowhere" not in str(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused_or_still_whole(name):
    data = FILES[name]
    for length in (20, 140, len(data) // 2, len(data) - 100, len(data) - 3):
        try:
            image = decode(data[:length]).image
        except ImageError:
            continue
        assert image.tobytes() == decode(data).image.tobytes()


@pytest.mark.parametrize("source", [GREY, JPEG, *FILES.values()], ids=["array", "JPEG", *FILES])
def test_the_pixel_limit_is_exact(source):
    decode(source, limits=Limits(max_pixels=GREY.size))
    with pytest.raises(ImageTooLargeError, match="3,071"):
        decode(source, limits=Limits(max_pixels=GREY.size - 1))


def test_the_byte_limit_covers_files_bytes_and_inflation(tmp_path):
    (tmp_path / "a").write_bytes(JPEG)
    for source in (JPEG, tmp_path / "a"):
        decode(source, limits=Limits(max_bytes=len(JPEG)))
        with pytest.raises(ImageTooLargeError):
            decode(source, limits=Limits(max_bytes=len(JPEG) - 1))
    bomb = dicom(np.zeros((2000, 2000), "u1"), syntax=uid.DeflatedExplicitVRLittleEndian)
    with pytest.raises(ImageTooLargeError, match="inflated"):
        decode(bomb, limits=Limits(max_bytes=100_000))


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_huge_header_is_refused_under_a_memory_cap():
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
from dropweights.imaging.decoding import decode
decode(sys.stdin.buffer.read())
"""
    data = dicom(GREY, Rows=60000, Columns=60000)
    result = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert "ImageTooLargeError: the image is 60,000 × 60,000" in result.stderr.decode()


@pytest.mark.parametrize(
    "field",
    [b"MONOCHROME2 ", b"1.2.840.10008.1.2.1\0", b"123456789.25", b"+000000001", b"ISO_IR 192"],
)
def test_a_files_text_reaches_no_error_log_or_warning(field, caplog, capfd):
    numbers = {"RescaleSlope": "123456789.25", "NumberOfFrames": "+000000001"}
    data = dicom(GREY, SpecificCharacterSet="ISO_IR 192", **numbers)
    assert field in data
    data = data.replace(field, PATIENT.encode().ljust(len(field))[: len(field)])
    said = ""
    with (
        caplog.at_level(logging.DEBUG),
        caplog.at_level(logging.DEBUG, "pydicom"),
        warnings.catch_warnings(record=True) as warned,
    ):
        warnings.simplefilter("always")
        try:
            decode(data)
        except ImageError as error:
            said = "".join(traceback.format_exception(error)) + repr(error.__context__)
        warnings.warn("the caller's own warning", stacklevel=1)
        logging.getLogger("pydicom").warning("the caller's own record")
    assert [str(each.message) for each in warned] == ["the caller's own warning"]
    assert caplog.messages == ["the caller's own record"]
    assert PATIENT[:5] not in said + "".join(capfd.readouterr())


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at = rng.randrange(len(data) + 1)
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 16)]
            case 2:
                data[at:at] = rng.randbytes(rng.randint(1, 16))
            case 3 | 4:
                word = rng.choice((b"\0\0", b"\xff\xff", b"\xff\x7f", b"\xff" * 4))
                data[at : at + len(word)] = word
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def test_ten_thousand_mutations_each_give_an_answer_or_a_clean_error(caplog, capfd, recwarn):
    small = picture(12, 16)
    jpeg = saved(small, "JPEG")
    seeds = [
        *lossless(small).values(),
        jpeg,
        saved(np.dstack([small] * 3), "JPEG", progressive=True),
    ]
    seeds.append(encapsulated(jpeg, small, uid.JPEGBaseline8Bit))
    rng, answers, messages = random.Random(0), 0, set()
    for index in range(10_000):
        try:
            pixels = prepare(mutated(seeds[index % len(seeds)], rng), RULE).pixels
        except ImageError as error:
            messages.add(str(error))
        else:
            assert (pixels.shape, pixels.dtype) == ((1, 16, 16), np.uint8)
            answers += 1
    assert 1000 < answers < 9000
    assert not [each for each in messages if "\n" in each or PATIENT[:5] in each]
    assert (caplog.messages, list(recwarn), "".join(capfd.readouterr())) == ([], [], "")
