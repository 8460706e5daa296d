import numpy as np
import pytest
import tifffile
from PIL import Image

from dropweights.calibration.collection import content_hashes, every_input
from dropweights.datasets.examples import read_examples
from dropweights.datasets.label_maps import read_mask
from dropweights.datasets.splits import merge_copies
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from tests.series import (
    dicom_slices,
    placed,
    shapes_volume,
    write_dicom,
    write_enhanced,
    write_nifti,
)

VOLUME = shapes_volume(["disc", "ring", "square"])
RULE = Preprocessing(size=32)


def read(folder, text):
    (folder / "manifest.csv").write_text(text)
    return read_examples(folder)


def test_a_row_may_be_a_folder_or_a_volume(tmp_path):
    write_dicom(tmp_path / "Scan 1", dicom_slices(VOLUME, PatientID="Ada"))
    write_nifti(tmp_path / "second.nii.gz", VOLUME)
    first, second = read(tmp_path, "path,label\nscan 1,ring\nsecond,disc")
    assert (first.path.name, first.group) == ("Scan 1", "Ada")
    assert second.path.name == "second.nii.gz"


def test_a_row_may_be_a_frame(tmp_path):
    write_nifti(tmp_path / "a.nii.gz", VOLUME, placed(), "SLA")
    examples = read(tmp_path, "path,label,frame\na.nii.gz,disc,0\na.nii.gz,square,2.0")
    pairs = list(every_input(examples, RULE))
    for (_, item), plane in zip(pairs, VOLUME[::2], strict=True):
        assert np.array_equal(item.pixels, prepare(plane, RULE).pixels)
    hashes = np.array([content_hashes(*pair) for pair in pairs], np.uint64)
    assert np.unique(hashes).size == 4
    assert len({it.group for it in merge_copies(examples, hashes[:, 1])}) == 1


@pytest.mark.parametrize("mask", ["mask.nii.gz", "mask.tif", "one.png"])
def test_a_frame_gets_its_own_part_of_the_mask(tmp_path, mask):
    labels = (VOLUME > 100).astype(np.uint8)
    write_nifti(tmp_path / "a.nii", VOLUME)
    write_nifti(tmp_path / "mask.nii.gz", labels, placed(), "PIL")
    tifffile.imwrite(tmp_path / "mask.tif", labels, photometric="minisblack")
    Image.fromarray(labels[2]).save(tmp_path / "one.png")
    (tmp_path / "manifest.csv").write_text(f"path,mask,frame\na.nii,{mask},2")
    (example,) = read_examples(tmp_path, task="segmentation")
    assert np.array_equal(read_mask(example, labels.shape[1:], 2), labels[2])


def test_a_frame_column_beside_single_images_only_describes_them(tmp_path, images):
    (example,) = read(tmp_path, f"path,label,frame\n{images[0]},disc,17")
    assert example.source == images[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.dcm,disc,3,train", r"frames 0\.\.2"),
        ("a.dcm,disc,first,train", r"frames 0\.\.2"),
        ("a.dcm,disc,0,train\na.dcm,ring,1,test", "frames of one file"),
        ("a.dcm,disc,0,train\na.dcm,ring,0,train", "different labels"),
    ],
)
def test_wrong_frames_are_refused(tmp_path, rows, cause):
    write_enhanced(tmp_path / "a.dcm", VOLUME)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, f"path,label,frame,split\n{rows}")
