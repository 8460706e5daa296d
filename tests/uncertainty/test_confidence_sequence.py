import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks.label_simulation import labels_until_broken
from dropweights.uncertainty.confidence_sequence import lower_bound, upper_bound


@given(st.integers(1, 5000), st.floats(0, 1))
def test_it_is_wider_than_the_exact_interval_for_one_reading(cases, share):
    errors = round(cases * share)
    exact = binomtest(errors, cases).proportion_ci(0.9)
    low, high = lower_bound(errors, cases, 0.05), upper_bound(errors, cases, 0.05)
    assert 0 <= low <= exact.low + 1e-8
    assert exact.high - 1e-8 <= high <= 1
    assert cases < 100 or high - low < 2.6 * (exact.high - exact.low)


def test_no_cases_bound_nothing():
    assert (lower_bound(0, 0, 0.05), upper_bound(0, 0, 0.05)) == (0, 1)


@pytest.mark.parametrize("limit", [0.05, 0.1])
def test_read_after_every_label(limit):
    random = np.random.default_rng(0)
    assert np.isfinite(labels_until_broken(random, limit, limit, 500, 2000)).mean() <= 0.05
    assert np.median(labels_until_broken(random, 3 * limit, limit, 200, 400)) <= 100
