import numpy as np
import pytest

from dropweights.evaluation.bounds import check_certificate, holm
from dropweights.evaluation.report.verdict import judge
from tests.evaluation.answers import manifest, view
from tests.evaluation.population import CLASSES, calibrated, observed, patients, served

SCREENING = {"alpha": 0.1, "sensitivity": {"cancer": 0.9}, "miss_caps": {"benign": "none"}}


def by_name(checks):
    return {(check.kind, check.of): check for check in checks}


def test_each_limit_is_tested_on_the_cases_that_certified_it():
    data = patients(900, seed=1, per_group=3)
    release = calibrated(data, **SCREENING, prevalence={"cancer": 0.05})
    certificate, checks = release.certificate, by_name(check_certificate(served(release, data)))
    assert [risk.of for risk in certificate.risks] == [None, "normal", "cancer"]
    assert certificate.cases < 800
    for risk in certificate.risks:
        check = checks.pop((risk.kind, risk.of))
        assert (check.errors, check.cases, check.limit) == (risk.errors, risk.cases, risk.limit)
        assert check.status == "confirmed"
    point, check = certificate.operating_points["cancer"], checks.pop(("sensitivity", "cancer"))
    assert (check.cases, 1 - check.rate) == pytest.approx((point.positives, point.sensitivity))
    assert list(checks) == [("set", name) for name in CLASSES]
    assert [check.rate for check in checks.values()] == pytest.approx([0.1] * 3, abs=0.005)


def test_ineligible_images_are_outside_every_limit():
    data = patients(400, seed=1)
    checks = by_name(check_certificate(served(calibrated(data, **SCREENING), data, range(200))))
    cancers = (data["truth"][200:] == 2).sum()
    for kind in ("miss", "sensitivity", "set"):
        assert checks[kind, "cancer"].cases == checks[kind, "cancer"].per_image.total == cancers


def test_a_verdict_states_the_caps_and_waivers_and_can_be_green():
    release = calibrated(patients(400, seed=1), **SCREENING)
    verdict = judge(view(served(release, patients(1500, seed=2, skill=3.5))))
    assert (verdict.tone, verdict.terms[1:]) == ("good", list(release.summary().terms()))
    assert "No miss cap covers benign" in " ".join(verdict.terms)


def test_a_lost_sensitivity_and_lost_sets_are_noticed():
    release = calibrated(patients(400, seed=1), **SCREENING)
    shown = view(served(release, patients(600, seed=2, skill=1.8)))
    checks = by_name(shown.results.checks)
    assert checks["sensitivity", "cancer"].status == checks["set", "normal"].status == "broken"
    assert "cancer cases were false negatives" in " ".join(judge(shown).findings)


def test_sound_sets_rarely_count_as_broken_however_many_cases_test_them():
    new, alarms, naive = patients(3000, seed=0), 0, 0
    for seed in range(1, 41):
        checks = check_certificate(served(calibrated(patients(150, seed), alpha=0.2), new))
        sets = [check for check in checks if check.kind == "set"]
        alarms += any(check.status == "broken" for check in sets)
        naive += any(check.rate > 0.117 for check in sets)  # The binomial test's critical rate.
    assert alarms <= 5 < 15 <= naive


def always_normal(images, cancers, sureness=9):
    truth = np.arange(images) % 2
    truth[:cancers] = 2
    logits = 9.0 * np.eye(3)[truth % 2]
    logits[:cancers] *= sureness / 9
    return observed(truth, logits)


@pytest.mark.parametrize(("cancers", "tone"), [(6, "bad"), (1, "caution")])
def test_a_release_without_caps_is_not_green_while_a_class_is_missed(cancers, tone):
    shown = view(served(manifest(CLASSES), always_normal(300, cancers)))
    verdict = judge(shown)
    assert [check.status for check in shown.results.checks] == ["confirmed"]
    assert (verdict.tone, "cancer" in verdict.headline) == (tone, True)
    assert f"{cancers} of {cancers} image" in verdict.warnings[0]


def test_a_class_that_only_referral_catches_is_warned_of():
    verdict = judge(view(served(manifest(CLASSES), always_normal(300, 20, sureness=1))))
    assert (verdict.tone, "cancer (20 of 20)" in verdict.warnings[0]) == ("caution", True)


def test_holms_adjustment():
    found = holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.9])
    assert found == pytest.approx([0.04, 0.09, np.nan, 0.09, 0.025, 0.9], nan_ok=True)
