from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from dropweights.errors import InputError
from dropweights.evaluation.report.formatting import percent
from dropweights.evaluation.report.verdict import judge
from tests.evaluation.answers import answers, results, view


def test_counts_match_scikit_learn():
    classes = ("a", "b", "c")
    scored = answers(100, wrong=31, referred=20, classes=classes, per_group=4)
    found, pair = (
        results(scored, classes),
        (scored.observed["truth"], scored.decisions.assessment.labels[:, 0]),
    )
    assert found.accuracy == metrics.accuracy_score(*pair)
    assert found.confusion_matrix == metrics.confusion_matrix(*pair).tolist()
    recalls = [row.recall.value for row in found.per_class.values()]
    assert recalls == pytest.approx(metrics.recall_score(*pair, average=None))
    assert found.per_class["c"].missed_as == {"a": 10}
    assert (found.groups, found.referred_by_reason["uncertain"].value) == (25, 0.2)
    assert found.with_reader["reader_60"] == pytest.approx(0.49 + 0.6 * 0.2)
    gaps = [b.accuracy.total * abs(b.accuracy.value - b.probability) for b in found.reliability]
    assert found.ece == pytest.approx(sum(gaps) / 100)

    entropy = stats.entropy(scored.decisions.assessment.samples.mean(axis=(1, 2)), axis=1)[:31]
    expected = [f"{classes[i % 3]}/{i}.png" for i in entropy.argsort()[:20]]
    assert [mistake.file for mistake in found.confident_errors] == expected


@pytest.mark.parametrize(
    ("images", "wrong", "referred", "status", "tone"),
    [
        (59, 0, 0, "confirmed", "good"),
        (58, 0, 0, "within", "caution"),
        (100, 5, 0, "within", "caution"),
        (100, 9, 0, "above", "caution"),
        (100, 10, 0, "broken", "bad"),
        (200, 10, 100, "broken", "bad"),
        (100, 10, 100, "untested", "bad"),
    ],
)
def test_the_bound_is_judged_by_an_exact_test(images, wrong, referred, status, tone):
    shown = view(answers(images, wrong, referred))
    found = shown.results
    assert (found.bound.status, judge(shown).tone) == (status, tone)
    if status != "untested":
        assert found.bound.p_value == pytest.approx(
            stats.binom.sf(wrong - 1, images - referred, 0.05)
        )


def test_one_patient_with_many_errors_counts_once():
    bound = results(answers(200, wrong=20, per_group=20)).bound
    assert (bound.errors, bound.cases, bound.per_image.value) == (1, 10, 0.1)
    assert bound.status == "above"


def test_errors_that_gather_in_patients_with_many_images_are_warned_of():
    scored = answers(1000, wrong=300)
    groups = [f"MRN{row // 30}" if row < 300 else f"lone{row}" for row in range(1000)]
    examples = [replace(it, group=name) for it, name in zip(scored.examples, groups, strict=True)]
    shown = view(replace(scored, observed=replace(scored.observed, examples=examples)))
    assert (shown.results.bound.status, judge(shown).tone) == ("confirmed", "caution")
    assert "Over all images the rate is 30.0%" in judge(shown).warnings[0]


def test_a_broken_miss_cap_leads_the_verdict():
    shown = view(answers(1000, wrong=24, referred=100), miss_caps={"b": 0.01})
    found = shown.results
    cap = found.miss_caps["b"]
    assert (found.bound.status, cap.status, cap.errors, cap.cases) == (
        "confirmed",
        "broken",
        12,
        500,
    )
    assert judge(shown).headline.startswith("The cap on missed b was broken")


GOOD = answers(100)
UNGROUPED = [replace(example, group=None) for example in GOOD.examples]


def changed(**fields):
    return replace(GOOD, observed=replace(GOOD.observed, **fields))


@pytest.mark.parametrize(
    ("scored", "release", "warning"),
    [
        (replace(GOOD, seen=np.arange(100) < 3), {}, "3 of these images took part in training"),
        (changed(failures=[(GOOD.examples[0], "cut")]), {}, "1 image could not be read"),
        (changed(examples=UNGROUPED), {}, "100 images had no group"),
        (answers(100, absent=1), {}, "no images of b"),
        (answers(100, invalid=1), {}, "1 image got no valid score"),
        (GOOD, {"demonstration": True}, "demonstration release"),
        (GOOD, {"threshold": None}, "certified nothing"),
    ],
)
def test_reservations_are_never_shown_as_good(scored, release, warning):
    verdict = judge(view(scored, **release))
    assert verdict.tone != "good"
    assert [warning in text for text in verdict.warnings] == [True]


def test_no_finite_score_is_an_error():
    with pytest.raises(InputError, match="no valid score"):
        results(answers(100, invalid=100))


def test_percentages_never_round_to_none_or_all():
    assert [percent(v) for v in (0, 1e-4, 0.9999, 1)] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]
