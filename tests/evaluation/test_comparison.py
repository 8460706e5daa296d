import numpy as np
import pytest
from scipy import stats

from dropweights.evaluation.comparison import paired
from dropweights.evaluation.report.verdict import judge
from tests.evaluation.answers import manifest, view
from tests.evaluation.population import CLASSES, patients, served


@pytest.mark.parametrize("copies", [1, 7])
def test_it_is_mcnemars_exact_test_and_copies_add_nothing(copies):
    ours, theirs = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [50, 12, 3, 5], axis=0).T
    found = paired(ours.repeat(copies), theirs.repeat(copies), np.arange(70).repeat(copies))
    assert (found.groups, found.higher, found.lower) == (70, 12, 3)
    assert (found.difference, found.p_value) == pytest.approx(
        (9 / 70, 2 * stats.binom.cdf(3, 15, 0.5))
    )
    reach = 1.96 * np.sqrt((17 / 72 - (9 / 72) ** 2) / 72)  # Bonett and Price's interval.
    assert (found.low, found.high) == pytest.approx((9 / 72 - reach, 9 / 72 + reach), abs=0.004)


def test_agreement_on_a_few_patients_is_not_certainty():
    found = paired(np.ones(10), np.ones(10), np.arange(10))
    assert (found.p_value, found.low < -0.2, found.high > 0.2) == (1, True, True)


def test_images_are_paired_by_file_and_a_better_model_is_told_apart():
    ours = served(manifest(CLASSES), patients(300, seed=1, skill=3))
    theirs = served(manifest(CLASSES), patients(300, seed=1, skill=1).take(np.arange(300) >= 50))
    theirs.seen[:2] = True
    shown = view(ours, against=theirs)
    found, right = shown.results.comparison, shown.results.comparison.figures["Right answers"]
    assert (found.images, right.lower, right.clear) == (250, 0, True)
    assert (right.ours, right.theirs) == pytest.approx(
        (1 - ours.wrong[50:].mean(), 1 - theirs.wrong.mean())
    )
    assert found.figures["Sensitivity for cancer"].groups == (theirs.observed["truth"] == 2).sum()
    *_, difference, fairness = judge(shown).findings
    assert ("Right answers (+" in difference, "2 of the images took part" in fairness) == (
        True,
        True,
    )
