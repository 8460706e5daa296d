import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from dropweights.uncertainty.novelty_fitting import fit_novelty

CENTRES = np.random.default_rng(0).normal(0, 1, (2, 30))


def features(count, seed, centres=CENTRES):
    rng = np.random.default_rng(seed)
    logs = centres[rng.integers(len(centres), size=count)] + rng.normal(0, 0.2, (count, 30))
    return np.exp(logs).astype(np.float32)


@pytest.fixture(scope="module")
def novelty():
    # Each group is three near copies, which would make a fit by image far too strict.
    return fit_novelty(np.repeat(features(400, 1), 3, axis=0), np.arange(1200) // 3, flagged=0.05)


def test_it_flags_the_chosen_share_of_new_familiar_images(novelty):
    assert 0.015 < (novelty.score(features(4000, 2)) > 1).mean() < 0.08


def test_what_lies_between_two_familiar_kinds_is_unfamiliar(novelty):
    between = features(200, 3, CENTRES.mean(axis=0, keepdims=True))
    assert (novelty.score(between) > 1).mean() > 0.5


def test_the_score_is_the_nearest_mahalanobis_distance(novelty):
    values = features(1, 4)
    scaled = np.arcsinh(values[0] / novelty.unit)
    pairs = zip(novelty.centres, novelty.whitening.astype(float), strict=True)
    expected = min(mahalanobis(scaled, centre, w @ w.T) for centre, w in pairs)
    assert novelty.score(values)[0] == pytest.approx(expected, rel=1e-4)


def test_a_channel_that_never_fired_counts_when_it_does():
    values = features(100, 5)
    values[:, 0] = 0
    novelty = fit_novelty(values, np.arange(100), flagged=0.01)
    values[0, 0] = 1
    assert np.isfinite(novelty.score(values)).all()
    assert novelty.score(values)[0] > 1


def test_a_patient_with_many_slices_counts_as_one():
    values = features(60, 6)
    once = fit_novelty(values, np.arange(60), flagged=0.05)
    groups = np.append(np.arange(60), np.zeros(90, int))
    often = fit_novelty(values[groups], groups, flagged=0.05)
    scaled = np.arcsinh(values / often.unit)
    assert len(once.centres) == len(often.centres) == 1
    assert often.centres[0] == pytest.approx(scaled.mean(axis=0), rel=1e-4)
