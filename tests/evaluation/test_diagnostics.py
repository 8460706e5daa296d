import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from dropweights.evaluation.diagnostics import diagnose
from dropweights.evaluation.report.verdict import judge
from tests.evaluation.answers import manifest, view
from tests.evaluation.population import CLASSES, calibrated, observed, patients, served


def test_the_figures_are_scikit_learns_for_the_served_label():
    release = calibrated(patients(400, 1), sensitivity={"cancer": 0.9}, prevalence={"cancer": 0.02})
    scored = served(release, patients(100, seed=2, skill=1.5, per_group=3))
    assessment = scored.decisions.assessment
    assert assessment.contested.any()
    for index, found in enumerate(diagnose(scored).values()):
        truth, p = scored.observed["truth"] == index, assessment.measures.probabilities[:, index]
        given = assessment.labels[:, 0] == index
        precision, recall, *_ = metrics.precision_recall_fscore_support(truth, given)
        assert [found.specificity.value, found.sensitivity.value] == pytest.approx(recall)
        assert [found.npv.value, found.ppv.value] == pytest.approx(precision)
        assert found.roc_auc == metrics.roc_auc_score(truth, p)
        assert found.average_precision == metrics.average_precision_score(truth, p)
        area = metrics.auc(found.roc["false_positive_rate"], found.roc["sensitivity"])
        assert area == pytest.approx(found.roc_auc)
        curve = found.precision_recall
        steps = -np.diff(curve["recall"]) @ curve["precision"][:-1]
        assert steps == pytest.approx(found.average_precision)

    weights = np.where(truth, 0.02 / truth.sum(), 0.98 / (~truth).sum())
    expected = metrics.precision_score(truth, given, average=None, sample_weight=weights)
    assert [found.stated.npv, found.stated.ppv] == pytest.approx(expected)


def test_intervals_cover_when_a_patients_images_are_alike():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        truth = random.integers(2, size=60).repeat(5)
        evidence = 1.5 * (truth - 0.5) + random.normal(size=60).repeat(5)
        logits = 30 * np.column_stack([0 * truth, evidence / 10, 0 * truth - 1])
        found = diagnose(served(manifest(CLASSES), observed(truth, logits, 5)))["benign"]
        low, high = found.roc_auc_interval
        area, sensitivity = stats.norm.cdf([1.5 / np.sqrt(2), 0.75])
        covered.append(
            [low <= area <= high, found.sensitivity.low <= sensitivity <= found.sensitivity.high]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


def test_a_label_that_the_model_lacks_is_an_error_and_is_named():
    truth = np.r_[[-1] * 20, np.arange(80) % 3]
    scored = served(manifest(CLASSES), observed(truth, 9.0 * np.eye(3)[truth]))
    shown = view(scored)
    found, warning = shown.results, judge(shown).warnings[0]
    assert (found.accuracy, found.bound.errors, found.bound.status) == (0.8, 20, "broken")
    assert "'cancr' (20 images, which may be a typo of 'cancer')" in warning
    assert {(it.truth, it.predicted) for it in found.confident_errors} == {("cancr", "cancer")}
    assert [it.count for it in found.unknown_predicted_as] == [0, 0, 20]
    assert found.diagnostics["cancer"].ppv.value == 26 / 46

    p = np.pad(scored.decisions.assessment.measures.probabilities, [(0, 0), (0, 1)])
    assert found.nlpd == pytest.approx(metrics.log_loss(truth % 4, p))
    assert found.brier == pytest.approx(metrics.brier_score_loss(truth % 4, p))
