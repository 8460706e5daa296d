import csv
import json

import numpy as np
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from dropweights.datasets.examples import finding_matrix, read_examples
from dropweights.evaluation.report.page import render
from dropweights.evaluation.report.verdict import judge
from dropweights.evaluation.scoring import score
from dropweights.policy.decision import Policy
from dropweights.release.manifest import Acceptance
from tests.evaluation.answers import view
from tests.evaluation.test_report import Page
from tests.findings import FINDINGS


@pytest.fixture
def evaluate(findings_repository):
    command = ["evaluate", "--model", findings_repository / "findings", "--data"]
    return lambda *arguments: CliRunner().invoke(app, list(map(str, [*command, *arguments])))


def test_each_finding_is_judged_on_its_known_cells(
    evaluate, findings, findings_repository, tmp_path
):
    examples = [it for it in read_examples(findings, task="multi-label") if it.split == "test"]
    truth = finding_matrix(examples, FINDINGS)
    truth[:15, 0], truth[20:50, 1], truth[60:][:, 2] = 1 - truth[:15, 0], -1, -1
    with (tmp_path / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["path", "group", "sex", *FINDINGS, "Hernia"])
        for row, (it, cells) in enumerate(zip(examples, truth, strict=True)):
            known = ["" if cell < 0 and row % 2 else cell for cell in cells]
            csv.writer(file).writerow([it.path, it.group, it.columns["sex"], *known, int(row < 4)])
    report, table = tmp_path / "report.html", tmp_path / "cases.csv"
    other = findings_repository / "findings"
    options = "--by", "sex", "--against", other, "--report", report, "--cases", table, "--json"
    found = json.loads(evaluate(tmp_path, *options).stdout)
    answers = list(Predictor(other).predict_many(it.path for it in examples))
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))

    for name, cells in zip(FINDINGS, truth.T, strict=True):
        served = [it.findings[name] for it, cell in zip(answers, cells, strict=True) if cell >= 0]
        true, p = cells[cells >= 0], [it.probability for it in served]
        given, accepted = np.array([(it.present, it.decision == "accept") for it in served]).T
        own, rates = found["per_finding"][name], found["diagnostics"][name]
        assert (own["known"], own["accepted"]["count"]) == (len(true), accepted.sum())
        assert own["brier"] == pytest.approx(metrics.brier_score_loss(true, p), abs=1e-6)
        assert rates["roc_auc"] == pytest.approx(metrics.roc_auc_score(true, p), abs=5e-3)
        assert [rates[key]["value"] for key in ("specificity", "sensitivity")] == pytest.approx(
            metrics.recall_score(true, given, average=None)
        )
        check = next(it for it in found["checks"] if (it["kind"], it["of"]) == ("selective", name))
        assert (check["cases"], check["errors"]) == (
            accepted.sum(),
            (given != true)[accepted].sum(),
        )
        assert [int(row[f"truth_{name}"] or -1) for row in rows] == cells.tolist()

    verdict = found["verdict"]
    assert verdict["headline"].endswith("error limit for Bar was broken on these images.")
    assert "'Hernia' (4 images)" in " ".join(verdict["warnings"])
    assert found["accepted"]["count"] == sum(it.decision == "accept" for it in answers)
    page = Page(report.read_text("utf-8"))
    assert all(text in page.text for text in (verdict["headline"], *verdict["terms"], "By sex"))
    assert "nan" not in page.text.lower()


def test_the_terminal_has_a_row_for_each_finding(evaluate, findings):
    done = evaluate(findings)
    assert done.exit_code == 0
    text = " ".join(done.stdout.split())
    assert all(f"Wrong on {name}" in text for name in FINDINGS)
    assert "for each finding on its own" in text


def test_an_uncertified_finding_leaves_the_others_judged(findings, findings_repository):
    predictor = Predictor(findings_repository / "findings")
    certificate = predictor.manifest.certificate
    lacking = {
        "findings": certificate.findings | {"Ring": Acceptance(shortfall="too few rings")},
        "risks": tuple(risk for risk in certificate.risks if risk.of != "Ring"),
    }
    update = {"certificate": certificate.model_copy(update=lacking)}
    predictor.manifest = predictor.manifest.model_copy(update=update)
    predictor.policy = Policy(predictor.manifest, predictor.policy.novelty)
    examples = [it for it in read_examples(findings, task="multi-label") if it.split == "test"]
    shown = view(score(predictor, examples))
    found, verdict = shown.results, judge(shown)
    assert (found.accepted.count, found.bound, verdict.tone) == (0, None, "caution")
    assert {check.of for check in found.checks} == {"Bar", "Disc"}
    assert "Nothing is certified for Ring" in " ".join(verdict.terms)
    assert "too few rings" in Page(render(shown)).text
