import gzip
import json

import numpy as np
import pytest

from dropweights.errors import InputError
from dropweights.monitoring.feedback.analysis import monitor
from dropweights.monitoring.feedback.report import as_json, render
from dropweights.monitoring.feedback.verdict import judge
from dropweights.monitoring.identifiers import AuditKey
from tests.monitoring.feedback.logs import KEY, LIMITS, counts, line, report, write_log

SELECTIVE = ("selective", None)


def labels(count, wrong=0, start=0):
    return [f"{start + n},{'normal' if n < wrong else 'tumour'}" for n in range(count)]


@pytest.mark.parametrize(
    ("cases", "wrong", "status", "tone"),
    [
        (0, 0, "untested", "caution"),
        (20, 0, "within", "caution"),
        (100, 7, "above", "caution"),
        (300, 2, "confirmed", "good"),
        (100, 18, "broken", "bad"),
    ],
)
def test_the_verdict(tmp_path, cases, wrong, status, tone):
    found = report(tmp_path, map(line, range(300)), labels(cases, wrong))
    (check,) = found.versions[0].total.checks
    assert (check.errors, check.cases, check.status) == (wrong, cases, status)
    assert (judge(found, {}).tone, found.broken) == (tone, status == "broken")
    assert found.versions[0].total.labelled_accepted == pytest.approx(cases / 300)
    assert json.loads(as_json(found, {}))["broken"] == found.broken


def test_repeats_and_slices_count_once_in_any_order(tmp_path):
    lines = [line(0) for _ in range(300)] + [line(n) for n in range(1, 50)] * 3
    lines += [line(50, reasons=["ineligible"], decision="refer")]
    rows = [*labels(50, wrong=1), "0,normal", "50,normal", "51,normal", "52,", "53,Pending"]
    found = report(tmp_path, lines, rows)
    assert counts(found) == {SELECTIVE: (1, 50)}
    (version,) = found.versions
    assert (version.repeats, version.ineligible, version.total.patients) == (98, 1, 51)
    assert (found.labels, found.pending_labels, found.unmatched_labels) == (52, 2, 1)
    assert as_json(report(tmp_path, lines[::-1], rows[::-1]), {}) == as_json(found, {})


def test_a_patients_case_is_a_random_image_of_their_first_day(tmp_path):
    lines = [line(n, "tumour" if k else "normal") for n in range(400) for k in range(4)]
    errors, cases = counts(report(tmp_path, lines, labels(400)))[SELECTIVE]
    assert (errors, cases) == (pytest.approx(100, abs=30), 400)
    lines += [line(n, "normal", day=2) for n in range(400)]
    assert counts(report(tmp_path, lines, labels(400)))[SELECTIVE] == (errors, cases)


def test_a_series_that_late_slices_completed_counts_by_its_last_answer(tmp_path):
    def answer(patient, hour, *said, **fields):
        time = f"2027-01-{1 + hour // 24:02}T{hour % 24:02}:00:00Z"
        return line(patient, *said, time=time, series_hash=f"series {patient}", **fields)

    gap = {"accept": False, "reasons": ["ineligible"]}
    lines = [answer(0, 9, **gap), answer(0, 30, "normal")]
    lines += [answer(1, 9), answer(1, 10, "normal"), answer(1, 30)]
    assert counts(report(tmp_path, lines, labels(2))) == {SELECTIVE: (2, 2)}


def test_a_bad_month_breaks_the_limit_and_a_bad_scanner_warns(tmp_path):
    good = [line(n, scanner="b") for n in range(1000)]
    rows = labels(1000) + labels(40, wrong=20, start=1000)
    found = report(tmp_path, [*good, *(line(n, month=2) for n in range(1000, 1040))], rows)
    assert found.versions[0].total.checks[0].status == "confirmed"
    assert judge(found, {}).headline == "brain version 2 broke its 5% error limit in February 2027."
    assert "in February 2027, it was wrong for 20 of 40" in judge(found, {}).findings[1]

    found = report(tmp_path, [*good, *(line(n, scanner="a") for n in range(1000, 1040))], rows)
    assert [(it.scanner, it.answers) for it in found.versions[0].scanners] == [
        ("a", 40),
        ("b", 1000),
    ]
    assert not found.broken
    page = render(found, {"a": "<b>MR 2"})
    assert "exceeds its 5% error limit on &lt;b&gt;MR 2." in page
    assert "<b>MR" not in page


def test_misses_and_sensitivity_count_referred_cases_too(tmp_path):
    limits = LIMITS | {"miss_caps": {"tumour": 0.25}, "sensitivity": {"tumour": 0.9}}
    answers = [("tumour", True)] * 5 + [("normal", True)] * 3 + [("normal", False)] * 2
    lines = [line(n, *it, limits=limits) for n, it in enumerate([*answers, ("normal", True)])]
    assert counts(report(tmp_path, lines, [*labels(10), "10,normal"])) == {
        SELECTIVE: (3, 9),
        ("miss", "tumour"): (3, 10),
        ("sensitivity", "tumour"): (5, 10),
    }


def test_labels_for_accepted_cases_alone_do_not_break_a_miss_cap(tmp_path):
    limits = LIMITS | {"alpha": 0.9, "miss_caps": {"tumour": 0.25}}
    lines = [line(n, "normal" if n < 50 else "tumour", n < 100, limits=limits) for n in range(500)]
    found = report(tmp_path, lines, labels(110))
    assert found.versions[0].label_skew == 40
    assert not found.broken
    assert "100.0% of accepted and 2.5% of referred" in judge(found, {}).warnings[0]


def test_findings_are_checked_one_by_one_in_each_layout(tmp_path):
    own = {"task": "multi-label", "probabilities": {"mass": 0, "edema": 0}}
    own["limits"] = LIMITS | {"miss_caps": {"mass": 0.25}}
    lines = [
        line(0, "mass|edema", accepted_findings=["mass", "edema"], **own),
        line(1, "No Finding", False, accepted_findings=["mass"], **own),
        line(2, "edema", False, accepted_findings=["edema"], **own),
    ]
    expected = {
        ("selective", "mass"): (1, 2),
        ("selective", "edema"): (1, 2),
        ("miss", "mass"): (1, 2),
    }
    for header, rows in (
        ("patient_id,label", ["0,Mass|Edema", "1,mass", "2,No Finding"]),
        ("patient_id,label", ["0,mass", "0,edema", "1,mass", "2,No Finding"]),
        ("patient_id,mass,edema", ["0,1,1", "1,1,0", "2,0,0"]),
        ("patient_id,mass,edema", ["0,1,", "0,,1", "1,1,0", "2,0,", "2,,0"]),
    ):
        assert counts(report(tmp_path, lines, rows, header)) == expected
    for header, rows, complaint in (
        ("patient_id,label", ["0,mass; edema"], "join several findings"),
        ("patient_id,mass,edema", ["0,1,1", "0,0,1"], "line 3 gives a case a second"),
        ("patient_id,finding,Present", ["0,mass,0", "0,edema,1"], "has a column 'Present'"),
    ):
        with pytest.raises(InputError, match=complaint):
            report(tmp_path, lines, rows, header)


def test_a_mask_is_judged_by_its_dice(tmp_path):
    own = {
        "task": "segmentation",
        "limits": LIMITS | {"dice_floor": 0.8, "miss_caps": {"tumour": 0.25}},
    }
    lines = [line(n, **own) for n in range(4)]
    found = report(tmp_path, lines, ["0;0,9", "1;79%", "2;0.8", "3;"], "patient_id;Dice tumour")
    assert counts(found) == {SELECTIVE: (1, 3), ("miss", "tumour"): (1, 3)}
    assert "have a Dice below 0.8" in judge(found, {}).terms[0]
    with pytest.raises(InputError, match="give a column 'dice'"):
        report(tmp_path, lines, labels(2))


def test_the_narrowest_id_decides(tmp_path):
    study = KEY.hash("study", "1.2")
    lines = [line(0, study_hash=study), line(1, frame=0), line(2)]
    lines.append(lines[1] | {"frame": 1, "patient_hash": KEY.hash("patient", "3")})
    rows = [",,0,,tumour", "1.2,,,,normal", f",{lines[1]['image_sha256'].upper()},2,1,tumour"]
    found = report(tmp_path, lines, rows, "StudyInstanceUID,image_sha256,Patient ID,frame,label")
    assert counts(found) == {SELECTIVE: (1, 2)}


@pytest.mark.parametrize(
    ("rows", "options", "complaint"),
    [
        (["0,tumour"], {"key": None}, "give the server's --audit-key"),
        (["0,tumour"], {"key": AuditKey(b"another")}, "another key"),
        (["0,tumour", "0,normal"], {}, "line 3 gives a case a second"),
        (["0,tumuor"], {}, "line 2 has 'tumuor', but brain has the classes"),
        (["0,1"], {}, "line 2 has '1'"),
        (["0,yes"], {}, "no label is a class"),
        ([",tumour"], {}, "line 2 has a label and no id"),
        (["1.23457E+11,tumour"], {}, "a spreadsheet has rounded"),
        (["0,tumour"], {"header": "name,label"}, "patient_id"),
        (["1,tumour"], {}, "more than one model"),
        (["0,tumour"], {"model": "liver"}, "no answer of liver"),
    ],
)
def test_what_is_refused(tmp_path, rows, options, complaint):
    with pytest.raises(InputError, match=complaint):
        report(tmp_path, [line(0), line(1), line(1, model="chest")], rows, **options)


def test_labels_can_name_their_model_and_an_unknown_class_is_an_error(tmp_path):
    lines = [line(0), line(1), line(1, model="chest")]
    found = report(tmp_path, lines, ["0,tumour,", "1,abscess,brain"], "patient_id,label,model")
    assert counts(found) == {SELECTIVE: (1, 2)}
    assert [it.unknown_labels for it in found.versions] == [["abscess"], []]


def test_labels_as_a_spreadsheet_saves_them(tmp_path):
    rows = ["MRN;Diagnosis;Read on", " 0 ;TUMOUR;1.2.2027", ";;", "1.0;Normal;", "2;n/a;"]
    found = report(tmp_path, map(line, range(3)), rows, "\ufeffAudit of March")
    assert (counts(found), found.pending_labels) == ({SELECTIVE: (1, 2)}, 1)


def test_logs_as_collectors_leave_them(tmp_path):
    texts = [json.dumps(line(n)) for n in range(4)]
    (first := tmp_path / "pod.log").write_text(
        f'Serving brain v2\n{{"level": "INFO"}}\n {texts[0]}\r\n{texts[1][:99]}\n[pod/a] {texts[2]}'
    )
    (second := tmp_path / "old.jsonl.gz").write_bytes(gzip.compress(texts[3].encode()))
    found = monitor([first, second])
    assert (found.versions[0].total.answers, found.damaged_lines, found.other_lines) == (3, 1, 2)
    with pytest.raises(InputError, match="second audit key"):
        monitor([first, write_log(tmp_path / "other", [line(9, key_id="0")])])
    second.write_bytes(second.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read"):
        monitor([second])


def test_the_test_for_shift_runs_over_all_replicas(tmp_path):
    random = np.random.default_rng(0)

    def ranked(patient, scanner, power):
        ranks = (random.random(3) ** power).tolist()
        return line(patient, scanner=scanner, ranks=ranks, reference_cases=170, decisive=True)

    lines = [ranked(n, "sound", 1) for n in range(200)] + [
        ranked(200, "sound", 0) for _ in range(300)
    ]
    lines += [ranked(n, "moved", 0.2) for n in range(300, 340)]
    found = monitor([write_log(tmp_path / str(n), lines[n::4]) for n in range(4)])
    shifts = [(it.scanner, it.cases, it.alarm) for it in found.versions[0].shifts]
    assert shifts == [("moved", 40, "2027-01-01"), ("sound", 201, None)]
    assert judge(found, {}).headline == "The population has shifted on scanner moved."
