from dataclasses import replace

from dropweights.evaluation.overview import relative
from dropweights.evaluation.report.verdict import judge
from tests.evaluation.answers import ROOT, answers, results, view


def test_a_path_that_climbs_out_of_the_data_set_keeps_only_its_name():
    assert relative(ROOT / "../Jane Doe/1.png", ROOT) == "1.png"
    assert relative(ROOT / "../data/a/1.png", ROOT) == "a/1.png"


def test_a_mistake_and_a_failure_name_their_frame():
    scored = answers(20, wrong=1)
    scored.examples[0] = replace(scored.examples[0], frame=3)
    scored.observed.failures.append((replace(scored.examples[1], frame=0), "it is blank"))
    found = results(scored)
    assert found.confident_errors[0].file == "a/0.png, frame 3"
    assert vars(found.unreadable[0]) == {"file": "b/1.png", "error": "frame 0: it is blank"}


def test_the_verdict_on_series_does_not_deny_the_slices_certificate():
    scored = answers(20)
    verdict = judge(view(replace(scored, manifest=scored.manifest.for_series())))
    assert (verdict.tone, "not certified for series" in verdict.headline) == ("bad", True)
