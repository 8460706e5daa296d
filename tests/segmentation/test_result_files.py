from dataclasses import replace

import nibabel
import numpy as np
import tifffile
from PIL import Image

from dropweights.imaging.series.search import find_series
from dropweights.limits import DEFAULT_LIMITS
from dropweights.prediction import Segmentation
from dropweights.segmentation.result_files import ResultFiles
from tests.organs import draw_organs
from tests.series import RAS, dicom_slices, on_grid, placed, write_dicom, write_nifti

VOXELS = np.ascontiguousarray(draw_organs(np.random.default_rng(3), (18, 26, 12))[0].T)
AFFINE = placed((2, 1, 1), (5, 0, 10))


def saved(answer, sources, output):
    files = ResultFiles(output, find_series(sources).series, True, None, DEFAULT_LIMITS)
    return [files.save(answer(series))[1] for series in files.sources()]


def test_nifti_results_lie_on_the_sources_grid_and_replace_only_themselves(
    volume_segmenter, tmp_path
):
    source = write_nifti(tmp_path / "a.b.nii.gz", VOXELS, AFFINE, "PIL")
    folder = write_dicom(tmp_path / "t1", dicom_slices(VOXELS, AFFINE))

    def answer(series):
        return volume_segmenter.predict(series, maps=["probability"])

    saved(answer, [source, folder], tmp_path / "out")
    of_nifti, of_dicom = saved(answer, [source, folder], tmp_path / "out")
    endings = ".answer.json", ".mask.nii.gz", ".panel.png", ".probability.nii.gz"
    names = [stem + ending for stem in ("a.b", "t1") for ending in endings]
    assert sorted(it.name for it in (tmp_path / "out").iterdir()) == names

    scan, mask, probability, other = map(
        nibabel.load, (source, of_nifti["mask"], of_nifti["probability"], of_dicom["mask"])
    )
    labels = np.asarray(mask.dataobj)
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-5)
    assert scan.get_fdata()[labels == 2].mean() > 850
    np.testing.assert_array_equal(probability.get_fdata().argmax(axis=3), labels)
    moved = on_grid(np.asarray(other.dataobj), RAS @ other.affine, RAS @ mask.affine, mask.shape)
    np.testing.assert_array_equal(moved, labels)
    assert Image.open(of_dicom["panel"]).width > 600


def test_a_stack_with_a_missing_slice_is_written_as_pages(segmenter, tmp_path):
    mask = (np.delete(VOXELS, 4, axis=0) > 800).astype(np.uint8)
    answer = replace(segmenter.predict(VOXELS[5]), segmentation=Segmentation(mask, {}, 0))
    slices = dicom_slices(VOXELS, AFFINE)
    folder = write_dicom(tmp_path / "gaps", slices[:4] + slices[5:])
    (files,) = saved(lambda _: answer, [folder], tmp_path / "out")
    assert files["mask"].name == "gaps.mask.tif"
    np.testing.assert_array_equal(tifffile.imread(files["mask"]), mask)
