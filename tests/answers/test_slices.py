from dataclasses import replace

import numpy as np
import pytest

from dropweights import Predictor
from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.series.search import one_series
from dropweights.limits import Limits
from dropweights.policy.decision import Policy
from dropweights.release.manifest import Certificate
from tests.cells import draw_cells
from tests.findings import draw_findings
from tests.series import (
    dicom_slices,
    five_encodings,
    on_grid,
    placed,
    shapes_volume,
    write_dicom,
    write_nifti,
)


def cells_volume():
    rng = np.random.default_rng(0)
    volume = np.array([draw_cells(rng, 50, 70)[0] for _ in range(4)])
    volume[0] = 0
    return volume


def test_an_uncertified_series_is_referred_and_its_slices_keep_their_answers(predictor, tmp_path):
    volume = shapes_volume([None, *["disc", "ring", "square"] * 6, None])
    series = one_series(write_dicom(tmp_path, dicom_slices(volume, SeriesInstanceUID="1.2.3.4")))
    answer = predictor.predict_series(tmp_path)

    assert (answer.series, answer.decision) == ("1.2.3.4", "refer")
    assert "not_certified" in answer.reasons
    assert (answer.certificate.per_series, answer.certificate.certified) == (True, False)
    for blank in (answer.slices[0], answer.slices[-1]):
        assert (blank.decision, blank.failed_rule) == ("refer", "blank")
    assert any(each.decision == "accept" for each in answer.slices)
    for place, found in zip(series.slices[1:-1], answer.slices[1:-1], strict=True):
        alone = predictor.predict(place.source)
        assert (found.label, found.reasons) == (alone.label, alone.reasons)
        assert found.probabilities == pytest.approx(alone.probabilities, abs=1e-5)


def test_a_class_named_as_normal_does_not_outvote_a_few_other_slices(predictor, tmp_path):
    named = Predictor(predictor.release)
    renamed = {"classes": ("no_tumor", "ring", "square"), "certificate": Certificate()}
    named.policy = Policy(named.manifest.model_copy(update=renamed), named.policy.novelty)
    volume = shapes_volume(["disc"] * 20 + ["ring"] * 2 + ["disc"] * 20)
    assert named.predict_series(write_nifti(tmp_path / "a.nii", volume)).label == "ring"


def test_findings_in_different_slices_are_all_reported(findings_repository, tmp_path):
    rng = np.random.default_rng(0)
    present = [[], [], ["Bar"], [], [], [], ["Ring"], []]
    path = write_nifti(tmp_path / "a.nii", np.array([draw_findings(it, rng) for it in present]))
    answer = Predictor("findings", repository=findings_repository).predict_series(path)
    assert answer.label == "Bar|Ring"
    assert all("not_certified" in finding.reasons for finding in answer.findings.values())


def test_a_bad_slice_or_a_blank_series_is_an_error(predictor, tmp_path):
    folder = write_dicom(tmp_path / "cut", dicom_slices(shapes_volume(["disc"] * 3)))
    second = one_series(folder).slices[1].source
    second.write_bytes(second.read_bytes()[:-100])
    with pytest.raises(ImageError, match="slice 2 of 3: the pixel data is truncated"):
        predictor.predict_series(folder)
    with pytest.raises(ImageError, match="every slice of the series is blank"):
        predictor.predict_series(write_nifti(tmp_path / "a.nii", shapes_volume([None] * 3)))


@pytest.mark.parametrize("spacing", [(3, 1, 1), (1, 1, 1)])
def test_five_encodings_give_one_stacked_mask_in_patient_space(segmenter, tmp_path, spacing):
    volume, affine = cells_volume(), placed(spacing, (10, -15, 20))
    alone = [segmenter.predict(plane, maps=["probability"]).segmentation for plane in volume[1:]]
    expected = np.array([np.zeros_like(volume[0]), *(each.mask for each in alone)])
    assert set(np.unique(expected)) == {0, 1, 2}
    for source in five_encodings(tmp_path, volume, affine):
        answer = segmenter.predict_series(source, maps=["probability"])
        found = answer.segmentation
        assert np.array_equal(on_grid(found.mask, found.affine, affine, volume.shape), expected)
        assert np.array_equal(found.maps["probability"].argmax(axis=0), found.mask)
        millilitres = (expected == 2).sum() * np.prod(spacing) / 1000
        assert answer.volumes_ml["bright"].value == pytest.approx(millilitres, rel=1e-4)
        assert "not_certified" in answer.reasons
        assert len(answer.slices) == len(volume)


def test_an_irregular_series_has_a_mask_but_no_volume(segmenter, tmp_path):
    slices = dicom_slices(cells_volume())
    answer = segmenter.predict_series(write_dicom(tmp_path, slices[:2] + slices[3:]))
    assert answer.segmentation.mask.shape == (3, 50, 70)
    assert (answer.segmentation.affine, answer.volumes_ml) == (None, None)
    assert answer.failed_rule == "missing_slices"


def test_the_limit_on_answers_counts_the_whole_stack(segmenter, tmp_path):
    limited = Predictor(segmenter.release, limits=replace(Limits(), max_answer_bytes=10_000))
    with pytest.raises(ImageTooLargeError, match="14,000 bytes"):
        limited.predict_series(write_nifti(tmp_path / "a.nii", cells_volume()))
