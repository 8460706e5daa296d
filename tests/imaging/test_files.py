import os

import pytest
from pydicom import uid

from dropweights.imaging.files import find_images, patient_id
from tests.imaging.encodings import PATIENT, bare, dicom, non_image, picture, saved

GREY = picture()


def test_a_walk_keeps_images_and_says_what_it_skipped(tmp_path):
    kept = {"b/IM0001": bare(GREY), "b/é.txt": saved(GREY, "PNG"), "c.JPG": b"", "d.dcm": b"bad"}
    clutter = {".git/a.png": b"", "._c.JPG": b"", "DICOMDIR": dicom(GREY), "labels.csv": b"BMI,a\n"}
    for name, data in (clutter | kept).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    found = find_images([tmp_path])
    assert found.files == [tmp_path / name for name in kept]
    assert {path.name: why for path, why in found.skipped} == {
        ".git": "hidden",
        "._c.JPG": "hidden",
        "DICOMDIR": "a DICOMDIR index",
        "labels.csv": "not an image",
        "loop": "a link to a folder that is already included",
        "pipe": "not an image",
    }


def test_a_walk_skips_dicom_that_is_no_image_and_keeps_damaged_images(tmp_path):
    long = {"EncapsulatedDocument": b"\x28\0\x10\0" + bytes(2**20)}  # Like the tag of Rows.
    skipped = {
        "SR0001": (non_image(uid.EnhancedSRStorage), "Enhanced SR"),
        "XX_0001": (non_image("1.2.3.4.5"), "private"),
        "letter.dcm": (non_image(uid.EncapsulatedPDFStorage, **long), "Encapsulated PDF"),
    }
    image = dicom(GREY)
    kept = {f"cut{length:03}": image[:length] for length in range(132, image.index(b"MONO"), 3)}
    kept["private"] = dicom(GREY.astype(">u2"), syntax=uid.ExplicitVRBigEndian, SOPClassUID="1.2.3")
    for name, data in (kept | {name: data for name, (data, _) in skipped.items()}).items():
        (tmp_path / name).write_bytes(data)
    found = find_images([tmp_path])
    assert [path.name for path in found.files] == list(kept)
    assert [why for _, why in found.skipped] == [
        f"a DICOM object ({name}), not an image" for _, name in skipped.values()
    ]


def test_named_files_are_kept_in_order_even_if_missing(tmp_path):
    paths = [tmp_path / "z.csv", tmp_path / ".hidden", tmp_path / "z.csv"]
    assert find_images(paths).files == paths


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (dicom(GREY), PATIENT),
        (bare(GREY), PATIENT),
        (dicom(GREY, syntax=uid.DeflatedExplicitVRLittleEndian), PATIENT),
        (dicom(GREY, PatientID="  "), None),
        (dicom(GREY)[:150], None),
        (saved(GREY, "PNG"), None),
    ],
    ids=["plain", "bare", "deflated", "blank", "truncated", "PNG"],
)
def test_patient_id(tmp_path, data, expected):
    (tmp_path / "a").write_bytes(data)
    assert patient_id(tmp_path / "a") == expected


@pytest.mark.parametrize("target", ["..", "../..", "../../.."])
def test_a_link_to_an_ancestor_is_not_followed(tmp_path, target):
    named = tmp_path / "patients" / "one"
    (named / "series").mkdir(parents=True)
    for path in (named / "series/a.png", named.parent / "other.png", tmp_path / "another.png"):
        path.write_bytes(saved(GREY, "PNG"))
    (named / "series" / "up").symlink_to(target)
    found = find_images([named])
    assert found.files == [named / "series/a.png"]
    assert [path.name for path, _ in found.skipped] == ["up"]
