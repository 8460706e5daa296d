import numpy as np
import pytest

from dropweights.datasets.example import Example
from dropweights.datasets.label_maps import read_mask
from dropweights.errors import InputError
from tests.series import dicom_slices, placed, write_dicom, write_nifti

LABELS = np.random.default_rng(0).integers(0, 3, (5, 8, 8), np.uint8)
AFFINE = placed(degrees=(10, 0, 25))


def read(folder, labels, affine=AFFINE, axes=None):
    image = write_dicom(folder / "series", dicom_slices(LABELS.astype(np.int16), AFFINE))
    mask = write_nifti(folder / "mask.nii.gz", labels, affine, axes)
    return read_mask(
        Example(path=image, label="", group=None, split=None, mask=mask), LABELS.shape, 3
    )


@pytest.mark.parametrize("axes", [None, "LAS", "RAS", "PIL"])
def test_a_mask_in_any_axis_order_lands_on_its_dicom_series(tmp_path, axes):
    np.testing.assert_array_equal(read(tmp_path, LABELS.astype(np.float32), axes=axes), LABELS)


@pytest.mark.parametrize(
    ("labels", "affine", "message"),
    [
        (LABELS[1:], AFFINE, "is 8 × 8 × 4, but its image is 8 × 8 × 5"),
        (LABELS, placed(degrees=(10, 0, 25), origin=(-20, 11.5, 43)), "lies up to 3 mm from"),
        (LABELS, placed(), "mm from its image"),
        (LABELS * 2, AFFINE, "has the value 4"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(tmp_path, labels, affine, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, labels, affine)
