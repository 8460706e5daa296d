import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from dropweights.uncertainty import risk_control
from dropweights.uncertainty.cases import Cases
from dropweights.uncertainty.risk_control import Risk, cases_needed, threshold_grid

ALPHA = DELTA = 0.05


def certify(scores, wrong, grid, alpha, delta, more=()):
    selective = Risk("selective", None, alpha, wrong, np.arange(len(scores)))
    return risk_control.certify(scores, grid, [selective, *more], delta)


@given(st.floats(0.005, 0.5), st.floats(0.001, 0.3), st.integers(0, 20))
def test_cases_needed_is_the_least_that_the_exact_bound_allows(rate, delta, errors):
    needed = cases_needed(rate, delta, errors)
    assert binom.cdf(errors, needed, rate) <= delta * (1 + 1e-9)
    assert binom.cdf(errors, needed - 1, rate) > delta * (1 - 1e-9)


@pytest.mark.parametrize(("cases", "expected"), [(58, None), (59, 1.0)])
def test_59_error_free_cases_are_needed(cases, expected):
    flags = np.zeros(cases, bool)
    assert certify(np.zeros(cases), flags, np.array([1.0]), ALPHA, DELTA) == expected


def test_testing_stops_at_the_first_failure():
    scores = np.repeat([0.0, 1.0, 2.0], [100, 10, 5000])
    wrong = scores == 1
    assert certify(scores, wrong, np.array([2.0]), ALPHA, DELTA) == 2
    assert certify(scores, wrong, np.array([0.0, 1.0, 2.0]), ALPHA, DELTA) == 0


def test_the_threshold_meets_the_clopper_pearson_bound_and_the_next_does_not():
    rng = np.random.default_rng(0)
    scores = rng.random(2000)
    wrong = rng.random(2000) < 0.3 * scores**3
    grid = threshold_grid(rng.random(500), 2000, ALPHA, DELTA)
    threshold = certify(scores, wrong, grid, ALPHA, DELTA)

    def upper(limit):
        errors = wrong[scores <= limit]
        return binomtest(errors.sum(), errors.size, alternative="less").proportion_ci(0.95).high

    assert upper(threshold) <= ALPHA < upper(grid[grid > threshold][0])


def test_a_miss_cap_tightens_the_threshold():
    scores = np.linspace(0, 1, 2000)
    rare = np.arange(2000) % 10 == 0
    wrong, grid = rare & (scores > 0.7), np.linspace(0.2, 1, 81)
    assert certify(scores, wrong, grid, ALPHA, DELTA) == 1
    assert (
        0.7
        <= certify(
            scores,
            wrong,
            grid,
            ALPHA,
            DELTA,
            [Risk("miss", "rare", 0.05, wrong, np.flatnonzero(rare))],
        )
        < 0.75
    )


def test_cases_that_are_referred_anyway_never_count_as_accepted():
    scores = np.full(500, np.inf)
    assert threshold_grid(scores, 500, ALPHA, DELTA).size == 0
    assert certify(scores, np.zeros(500, bool), np.array([9.0]), ALPHA, DELTA) is None


def test_the_bound_holds_per_patient_and_breaks_per_image():
    """Scores are uniform, and the chance of error is 0.4·score³, so the true error among accepted
    cases crosses α near a threshold of 0.79. A patient's images are right or wrong together."""
    patients, each, runs = 600, 8, 1000
    rng, images = np.random.default_rng(0), patients * each
    lots = rng.integers(2**63, size=images, dtype=np.uint64)
    cases = Cases(np.arange(images) // each, lots).draw(np.ones(images, bool))

    def true_error(threshold):
        return 0.4 * threshold**3 / 4

    certified, broken = 0, {"patient": 0, "image": 0}
    for _ in range(runs):
        scores = np.repeat(rng.random(patients), each)
        wrong = np.repeat(rng.random(patients), each) < 0.4 * scores**3
        grid = threshold_grid(rng.random(200), patients, ALPHA, DELTA)
        for unit, rows in (("patient", cases), ("image", slice(None))):
            threshold = certify(scores[rows], wrong[rows], grid, ALPHA, DELTA)
            broken[unit] += threshold is not None and true_error(threshold) > ALPHA
            certified += unit == "patient" and threshold is not None
    print(f"certified {certified}, broken {broken}, of {runs}")
    assert true_error(1) > ALPHA
    assert certified > 0.9 * runs
    assert binomtest(int(broken["patient"]), runs, DELTA, alternative="greater").pvalue > 0.05
    assert binomtest(int(broken["image"]), runs, DELTA, alternative="greater").pvalue < 1e-6
