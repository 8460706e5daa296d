"""A 3D segmentation, trained by the project's own loop, from a file to its answer."""

import nibabel
import numpy as np
import pytest
from PIL import Image

from dropweights import Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples
from dropweights.errors import ImageTooLargeError
from dropweights.limits import Limits
from dropweights.release.manifest import Target
from dropweights.uncertainty.measures import measure, softmax
from tests.cells import dice
from tests.organs import SPACING, as_nifti, draw_organs, write_organs
from tests.series import five_encodings, on_grid, placed
from tests.serving import cli


def scan(folder, shape=(18, 26, 14), spacing=SPACING):
    """A NIfTI file, and its true mask in the order of our axes."""
    voxels, truth = draw_organs(np.random.default_rng(7), shape, spacing)
    as_nifti(voxels, spacing).to_filename(file := folder / f"{shape[0]}.nii.gz")
    return file, truth.T


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((18, 26, 14), SPACING), ((36, 52, 40), (0.5, 0.5, 0.7)), ((14, 21, 11), (1.25, 1.25, 2.5))],
)
def test_the_mask_lies_on_the_sources_grid_and_gives_the_volumes(
    volume_segmenter, tmp_path, shape, spacing
):
    file, truth = scan(tmp_path, shape, spacing)
    answer = volume_segmenter.predict(file, maps=["probability"])
    found, voxel = answer.segmentation, np.prod(spacing) / 1000
    assert dice(found.mask, truth) > 0.8
    np.testing.assert_equal(found.mask, found.maps["probability"].argmax(axis=0))
    assert list(answer.volumes_ml) == ["dim", "bright"]
    for label, volume in enumerate(answer.volumes_ml.values(), start=1):
        assert volume.value == pytest.approx((found.mask == label).sum() * voxel)
        assert volume.low < volume.value < volume.high
        assert volume.value == pytest.approx((truth == label).sum() * voxel, rel=0.3)


@pytest.mark.parametrize("spacing", [(2, 1, 1), (2.5, 0.8, 0.9)])
def test_five_encodings_give_the_same_mask_in_patient_space(volume_segmenter, tmp_path, spacing):
    voxels = draw_organs(np.random.default_rng(3), (20, 27, 12), spacing[::-1])[0].T
    affine = placed(spacing, (8, -5, 12))
    sources = five_encodings(tmp_path, np.ascontiguousarray(voxels[:, ::-1]), affine)
    answers = [volume_segmenter.predict(source) for source in sources]
    first, *others = (
        on_grid(it.segmentation.mask, it.segmentation.affine, affine, voxels.shape)
        for it in answers
    )
    assert set(np.unique(first)) == {0, 1, 2}
    for mask, answer in zip(others, answers[1:], strict=True):
        np.testing.assert_array_equal(mask, first)
        assert answer.score == answers[0].score
        assert answer.volumes_ml["dim"].high == pytest.approx(answers[0].volumes_ml["dim"].high)


def test_maps_and_means_are_the_measures_of_each_voxel(volume_segmenter, tmp_path):
    file, _ = scan(tmp_path, (16, 24, 16))
    item = volume_segmenter.prepare(file)
    logits = volume_segmenter.run(item.pixels[None]).logits[0]
    expected = measure(softmax(np.moveaxis(logits, (0, 1, 2), (-3, -2, -1))))
    answer = volume_segmenter.predict(file, maps=["epistemic"])
    found = answer.segmentation.maps["epistemic"]
    np.testing.assert_allclose(found, expected.epistemic[:, ::-1, ::-1], atol=2e-5)
    assert found.max() > 0.01
    for name, value in [("entropy", expected.entropy), ("aleatoric", expected.aleatoric)]:
        assert getattr(answer.uncertainty, name) == pytest.approx(value.mean(), abs=1e-6)


def test_means_count_each_voxel_once_where_tiles_overlap(volume_segmenter, tmp_path):
    answer = volume_segmenter.predict(scan(tmp_path, (19, 30, 21))[0], maps=["aleatoric"])
    mean = answer.segmentation.maps["aleatoric"].mean()
    assert answer.uncertainty.aleatoric == pytest.approx(mean, rel=1e-5)


def test_the_release_states_its_level_and_noise_is_unfamiliar(volume_segmenter, tmp_path):
    card = (volume_segmenter.release.folder / "MODEL_CARD.md").read_text()
    assert "at least 90% of cases" in card
    assert "2.0 × 1.0 × 1.0 mm, in the orientation SPL" in card
    noise = np.random.default_rng(0).integers(0, 999, (18, 26, 14), np.int16)
    as_nifti(noise).to_filename(tmp_path / "noise.nii")
    answer = volume_segmenter.predict(tmp_path / "noise.nii")
    assert answer.certificate.volume_level == 0.9
    assert "unfamiliar_image" in answer.reasons


def test_a_site_that_outlines_more_widely_gets_intervals_that_hold_its_volumes(
    volume_segmenter, tmp_path
):
    data = write_organs(tmp_path / "site", {"calibration": 40, "test": 20}, seed=5)
    for path in data.glob("masks/*"):
        mask = np.asarray(nibabel.load(path).dataobj)
        as_nifti(np.maximum(mask, np.roll(mask, 1, axis=2))).to_filename(path)
    examples = read_examples(data, task="segmentation")
    target = Target(alpha=0.3, set_level=0.95)
    release = recalibrate(
        volume_segmenter.release, examples[:40], tmp_path, calibration_set="site", target=target
    )

    def covered(predictor):
        volumes = (predictor.predict(it.path).volumes_ml["dim"] for it in examples[40:])
        true = ((nibabel.load(it.mask).get_fdata() == 1).sum() / 500 for it in examples[40:])
        return sum(it.low <= ml <= it.high for it, ml in zip(volumes, true, strict=True))

    assert release.manifest.summary().volume_level == 0.95
    assert covered(volume_segmenter) < 10
    assert covered(Predictor(release)) >= 16


def test_the_preview_is_the_middle_slice_of_the_models_input(volume_segmenter, tmp_path):
    file, picture = scan(tmp_path, (36, 52, 28), (0.5, 0.5, 1))[0], tmp_path / "preview.png"
    cli("preview", file, "--model", volume_segmenter.release.folder, "--output", picture)
    expected = volume_segmenter.prepare(file).pixels[0, 7]
    assert np.corrcoef(np.ravel(Image.open(picture)), expected.ravel())[0, 1] > 0.999


def test_an_answer_past_the_limit_is_refused(volume_segmenter, tmp_path):
    limited = Predictor(volume_segmenter.release, limits=Limits(max_answer_bytes=10_000))
    file, _ = scan(tmp_path)
    assert limited.predict(file).segmentation.mask.size < 10_000
    with pytest.raises(ImageTooLargeError, match="fewer maps"):
        limited.predict(file, maps=["epistemic"])
