import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import precision_score, recall_score

from dropweights.policy.fitting import fit, judge
from dropweights.policy.risks import too_few
from dropweights.release.manifest import Target
from tests.policy.synthetic import policy, sample


def noisy(rng, count, prevalence=0.5, apart=2.0):
    truth = (rng.random(count) < prevalence).astype(int)
    return sample(2 * apart * rng.normal(apart * (2 * truth - 1)), truth, rng)


@pytest.mark.parametrize("prevalence", [0.02, 0.1])
@pytest.mark.parametrize("count", [500, 5000])
@pytest.mark.parametrize("spread", [0, 1])
def test_always_normal_is_never_certified(prevalence, count, spread):
    rng = np.random.default_rng(count)

    def always_normal(size):
        truth = np.arange(size) < prevalence * size
        return sample(-4 - spread * rng.random(size), truth.astype(int), rng)

    parts = always_normal(count // 4), always_normal(count * 3 // 4)
    certificate = fit(policy(), *parts).manifest.certificate
    assert not certificate.certified
    assert "disease" in certificate.shortfall
    waived = fit(policy(miss_caps={"disease": "none"}), *parts).manifest.summary()
    assert waived.waived == (["disease"] if waived.certified else [])
    assert waived.certified or prevalence > 0.02 or count < 5000


def test_every_limit_gets_the_whole_delta():
    """59 cases prove 5% and 11 prove 25% at δ = 0.05, and would not at a third of it."""
    rng = np.random.default_rng(0)

    def perfect(count, diseased):
        truth = (np.arange(count) < diseased).astype(int)
        return sample(20 * truth - 10, truth, rng)

    assert fit(policy(), perfect(20, 5), perfect(59, 11)).manifest.certificate.certified
    failed = fit(policy(), perfect(20, 5), perfect(59, 10)).manifest.certificate
    assert "0 errors in 10 disease cases, where a limit of 25% needs 11 cases" in failed.shortfall


def test_a_class_counts_every_patient_who_has_it():
    rng, truth = np.random.default_rng(0), np.tile(np.arange(20) < 2, 150).astype(int)
    slices = sample(20 * truth - 10, truth, rng, groups=np.arange(3000) // 20)
    risks = fit(policy(), slices, slices).manifest.certificate.risks
    assert {risk.of: risk.cases for risk in risks} == {None: 150, "normal": 150, "disease": 150}


def test_max_coverage_refers_even_where_nothing_is_wrong():
    rng = np.random.default_rng(0)
    parts = noisy(rng, 1000, apart=4), noisy(rng, 1000, apart=4)
    certificate = fit(policy(max_coverage=0.7), *parts).manifest.certificate
    assert certificate.accepted == pytest.approx(700, abs=50)


def test_screening_figures_are_of_the_served_label_over_every_case():
    rng = np.random.default_rng(0)
    certifying = noisy(rng, 600, 0.3, apart=1.3)
    fitted = fit(policy(sensitivity={"disease": 0.95}), noisy(rng, 200, 0.3, 1.3), certifying)
    point, truth = (
        fitted.manifest.certificate.operating_points["disease"],
        certifying.arrays["truth"],
    )
    decisions = judge(fitted, certifying)[0]
    labels = decisions.assessment.labels[:, 0]
    assert [point.specificity, point.sensitivity] == pytest.approx(
        recall_score(truth, labels, average=None)
    )
    assert [point.npv, point.ppv] == pytest.approx(precision_score(truth, labels, average=None))
    cleared = binomtest(int((labels + truth == 0).sum()), point.negatives)
    assert point.specificity_interval == pytest.approx(tuple(cleared.proportion_ci()))

    overruled = labels != decisions.assessment.measures.probabilities.argmax(axis=1)
    assert overruled.any()
    assert decisions.accepted.any()
    assert not decisions.accepted[overruled].any()


def test_predictive_values_follow_the_stated_prevalence():
    rng, screening = np.random.default_rng(0), {"sensitivity": {"disease": 0.9}}
    draft = policy(prevalence={"disease": 0.02}, **screening)
    fitted = fit(draft, noisy(rng, 200, apart=1), noisy(rng, 600, apart=1))
    point = fitted.manifest.certificate.operating_points["disease"]
    odds = 0.02 / 0.98 * point.sensitivity / (1 - point.specificity)
    assert point.ppv == pytest.approx(odds / (1 + odds))


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.n_features_in_ = np.arange(x.shape[1]), x.shape[1]
        return self

    def predict_proba(self, x):
        return x

    def predict(self, x):
        return x.argmax(axis=1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("level", [0.8, 0.9])
def test_sets_are_mapies_for_each_class(level):
    rng, classes = np.random.default_rng(1), ("a", "b", "c", "rare")

    def draw(count):
        truth = np.append(rng.integers(3, size=count), [3, 3])
        return sample(2 * np.eye(4)[truth] + rng.normal(size=(len(truth), 4)), truth, rng)

    certifying, new = draw(333), draw(200)
    fitted = fit(policy(classes, set_level=level), draw(100), certifying)
    known, asked = (judge(fitted, it)[0] for it in (certifying, new))
    described = fitted.task.describe(asked.assessment, asked.by_question)
    sets = [fields["prediction_set"] for fields in described]

    p, truth = known.assessment.measures.probabilities, certifying.arrays["truth"]
    for index, name in enumerate(classes[:3]):
        mapie = SplitConformalClassifier(GivenProbabilities().fit(p, truth), level, "lac")
        mapie.conformalize(p[truth == index], truth[truth == index])
        expected = mapie.predict_set(asked.assessment.measures.probabilities)[1][:, index, 0]
        assert [name in it for it in sets] == expected.tolist()
    assert all("rare" in it for it in sets)


def test_too_few_patients_are_named_with_the_remedy():
    target = Target(miss_caps={"waived": None}, sensitivity={"screened": 0.95})
    counts = {"common": 11, "rare": 10, "waived": 0, "screened": 58}
    rare, screened = too_few(target, 59, counts)
    assert "'rare' needs at least 11" in rare
    assert "--miss-cap rare=none" in rare
    assert "'screened' needs at least 59" in screened
