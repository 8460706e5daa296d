"""Each guarantee against the truth of a known population, over many simulated calibrations.

A patient's evidence is Gaussian around ±`apart`, and all of a patient's images share it, so that
counting images as cases would break every bound.
"""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from dropweights.policy.fitting import fit
from tests.policy.synthetic import policy, sample

RUNS, DELTA = 1000, 0.05
QUANTILES = norm.ppf((np.arange(2000) + 0.5) / 2000)
WAIVED = {"normal": None, "disease": None}


def patients(rng, count, prevalence, apart, bias):
    truth = (rng.random(count) < prevalence).astype(int)
    evidence = rng.normal(apart * (2 * truth - 1))
    groups = np.repeat(np.arange(count), rng.integers(1, 3, count))
    return sample((2 * apart * evidence + bias)[groups], truth[groups], rng, groups)


def calibrations(count, prevalence, apart, bias, /, **target):
    """For each run: its certificate, and what it does to all normal and all diseased patients."""
    rng, draft = np.random.default_rng(0), policy(**target)
    evidence = np.concatenate([QUANTILES - apart, QUANTILES + apart])
    everyone = sample(2 * apart * evidence + bias, np.zeros(len(evidence)), rng).arrays
    for _ in range(RUNS):
        parts = (patients(rng, size, prevalence, apart, bias) for size in (count // 3, count))
        fitted = fit(draft, *parts)
        certificate, found = fitted.manifest.certificate, fitted.task.assess(everyone)
        accepted = (found.scores <= (certificate.threshold or -1)) & ~found.contested
        wrong = found.labels.reshape(2, -1) != [[0], [1]]
        yield certificate, accepted.reshape(2, -1), wrong, found.measures.probabilities


def selective_risk(accepted, wrong, prevalence):
    shares = np.array([1 - prevalence, prevalence])
    return shares @ (accepted & wrong).mean(axis=1) / max(shares @ accepted.mean(axis=1), 1e-9)


def assert_kept(risks, limit):
    """Broken no more often than δ allows, in a setting where the limit is what binds."""
    broken = int((np.array(risks) > limit).sum())
    print(f"\nbroken in {broken} of {len(risks)}; median {np.median(risks):.3f}, limit {limit}")
    assert binomtest(broken, RUNS, DELTA, alternative="greater").pvalue > 0.05
    assert np.median(risks) > 0.4 * limit


def test_selective_risk_and_prediction_sets():
    risks, covered = [], []
    for certificate, accepted, wrong, p in calibrations(300, 0.4, 0.9, 0, alpha=0.1):
        risks.append(selective_risk(accepted, wrong, 0.4))
        floors, (normal, disease) = certificate.set_thresholds, p.reshape(2, -1, 2)
        covered.append([normal[:, 0] >= floors["normal"], disease[:, 1] >= floors["disease"]])
    assert_kept(risks, 0.1)
    assert np.mean(covered, axis=(0, 2)) == pytest.approx([0.903, 0.903], abs=0.005)


def test_the_miss_cap_of_a_rare_class():
    runs = calibrations(300, 0.2, 1.1, -1.4, alpha=0.15)
    assert_kept([(accepted & wrong)[1].mean() for _, accepted, wrong, _ in runs], 0.25)


def test_selective_risk_at_a_stated_prevalence():
    """The model favours the disease, which flatters it on data that is half diseased."""
    target = {"alpha": 0.1, "prevalence": {"disease": 0.1}, "miss_caps": WAIVED}
    runs = calibrations(600, 0.5, 1.1, 0.6, **target)
    assert_kept([selective_risk(accepted, wrong, 0.1) for _, accepted, wrong, _ in runs], 0.1)


def test_sensitivity_and_the_selective_risk_of_its_labels():
    runs = list(calibrations(300, 0.4, 0.9, 0, alpha=0.1, sensitivity={"disease": 0.9}))
    assert_kept([wrong[1].mean() for _, _, wrong, _ in runs], 0.1)
    assert_kept([selective_risk(accepted, wrong, 0.4) for _, accepted, wrong, _ in runs], 0.1)
