"""The bundled 3D release, on volumes that nothing in it was fitted on. `-s` shows the figures."""

import nibabel
import numpy as np
import pytest
from scipy.stats import binomtest

from dropweights import Predictor
from dropweights.datasets.examples import read_examples, select_split
from dropweights.evaluation.scoring import score
from dropweights.tasks.segmentation import dice
from tests.requirements import need_data
from tests.series import RAS, five_encodings, on_grid


@pytest.fixture(scope="module")
def model():
    return Predictor("hippocampus")


@pytest.fixture(scope="module")
def held_out():
    return select_split(read_examples(need_data("hippocampus"), task="segmentation"), "test", "")


def test_it_is_small_and_certified_with_its_caps_and_intervals(model):
    assert sum(path.stat().st_size for path in model.release.folder.iterdir()) <= 6e6
    certificate = model.certificate
    assert (certificate.certified, certificate.alpha, certificate.volume_level) == (True, 0.1, 0.9)
    assert certificate.miss_caps == {"anterior": 0.25, "posterior": 0.25}


def test_it_segments_well_and_its_intervals_hold(model, held_out):
    scored = score(model, held_out)
    overlap, true = dice(scored.observed["areas"])[:, 1:].mean(axis=0), scored.observed["true_ml"]
    _, low, high = np.moveaxis(scored.decisions.assessment.volumes, -1, 0)
    held, half_width = ((low <= true) & (true <= high)).sum(axis=0), (high - low) / 2 / true
    print(f"\nDice {overlap}, accepted {scored.accepted.mean()}, {held=}, {half_width.mean(0)=}")
    assert not scored.seen.any()
    assert overlap.mean() >= 0.88
    assert scored.accepted.mean() >= 0.7
    assert all(binomtest(int(it), len(true), 0.9, "less").pvalue > 0.05 for it in held)
    assert half_width.mean(axis=0).max() <= 0.18


def test_a_real_scan_gives_one_mask_in_five_encodings(model, held_out, tmp_path):
    image = nibabel.load(held_out[0].path)
    values = image.get_fdata().T
    voxels = (values * 4000 / values.max()).astype(np.int16, order="C")
    affine = (RAS @ image.affine)[:, [2, 1, 0, 3]]
    answers = map(model.predict_series, five_encodings(tmp_path, voxels, affine))
    found = [it.segmentation for it in answers]
    first, *others = (on_grid(it.mask, it.affine, affine, voxels.shape) for it in found)
    assert np.count_nonzero(first) > 2000
    assert all((mask == first).all() for mask in others)
