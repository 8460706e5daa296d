import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from dropweights.evaluation.intervals import ratio
from dropweights.evaluation.segmentation.pixels import Histogram, PassSample, joint_counts


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_the_histogram_ranks_as_the_pixels_do(scale):
    random, histogram = np.random.default_rng(0), Histogram()
    wrong = random.random(20_000) < 0.05
    values = np.float32(scale * np.exp(random.normal(2 * wrong - 8, 2)))
    values[:500] = -0.0
    for part in np.array_split(np.arange(len(wrong)), 7):
        histogram.add(values[part], wrong[part])
    assert histogram.auroc() == pytest.approx(roc_auc_score(wrong, values), abs=1e-4)
    assert sum(histogram.densities()["wrong"]) == wrong.sum()
    curve, caught = histogram.over_referral(), np.r_[0, wrong[np.argsort(-values)].cumsum()]
    expected = caught[np.int64(np.multiply(curve["referred"], len(wrong)))] / wrong.sum()
    assert curve["caught"] == pytest.approx(expected, abs=0.01)


def test_joint_counts_are_numpys():
    x, y = np.random.default_rng(0).random((2, 999))
    x[0], y[1] = 1, 0
    np.testing.assert_array_equal(joint_counts(x, y), np.histogram2d(x, y, 40, [(0, 1)] * 2)[0])


def test_the_sample_stops_growing_and_favours_no_tile():
    sample, sizes = PassSample(seed=0), []
    for tile in range(1000):
        sample.add(np.full((1, 2, 2, 4, 4), tile, np.float32))
        if tile in (499, 999):
            sizes.append(len(sample.logits()))
    assert sizes[0] == sizes[1]
    assert stats.kstest(np.unique(sample.logits()) / 1000, "uniform").pvalue > 0.01


def test_a_mean_has_students_interval_over_groups():
    values = np.random.default_rng(0).uniform(0.5, 0.9, 12)
    expected = values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()
    for copies in (1, 5):
        groups = np.arange(12).repeat(copies)
        assert ratio(values[groups], np.ones(len(groups)), groups) == pytest.approx(expected)
    assert ratio(values, np.ones(12), np.zeros(12, int))[1:] == (0, 1)
