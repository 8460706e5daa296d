import numpy as np
import pytest

from dropweights.uncertainty.volume_intervals import conformal_factor, intervals


@pytest.mark.parametrize(("cases", "exact"), [(9, 9 / 10), (25, 24 / 26), (49, 45 / 50)])
def test_a_new_case_is_covered_at_the_level_whatever_the_errors_distribution(cases, exact):
    rng, held = np.random.default_rng(0), []
    for _ in range(6000):
        spreads = rng.uniform(0.001, 0.01, cases + 1)
        true = rng.uniform(5, 9, cases + 1)
        found = true + 0.1 + 10 * spreads * rng.standard_t(2, cases + 1)
        factor = conformal_factor(found[1:], true[1:], spreads[1:], 0.9)
        _, low, high = intervals(found[0], spreads[0], factor)
        held.append(low <= true[0] <= high)
    assert np.mean(held) == pytest.approx(exact, abs=0.012)


def test_too_few_cases_or_too_many_invalid_ones_give_no_interval():
    ones = np.ones(19)
    assert conformal_factor(ones[:8], 2 * ones[:8], ones[:8], 0.9) is None
    assert conformal_factor(ones, 3 * ones, np.r_[np.nan, ones[1:]], 0.9) == 2
    assert conformal_factor(ones, 3 * ones, np.r_[np.nan, np.nan, ones[2:]], 0.9) is None


def test_no_interval_reaches_below_nothing():
    assert intervals(np.ones(1), np.ones(1), np.array([3.0])).tolist() == [[1, 0, 4]]
