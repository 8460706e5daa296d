import csv
import errno
import json
import os
import shutil

import pytest
import typer
from sklearn import metrics
from typer.testing import CliRunner

from dropweights.cli.evaluate import evaluate
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError


@pytest.fixture
def run(repository):
    app = typer.Typer()
    app.command()(evaluate)
    model = ["--model", "shapes", "--repository", repository]
    return lambda *arguments: CliRunner().invoke(app, list(map(str, [*model, *arguments])))


def test_it_reports_what_predict_answers_on_the_test_split(run, shapes, predictor, tmp_path):
    result = run("--data", shapes, "--json", "--report", tmp_path / "new" / "report.html")
    assert result.exit_code == 0
    found = json.loads(result.stdout)

    examples = [example for example in read_examples(shapes) if example.split == "test"]
    assert "Using the split test (108), and leaving out train (720)." in result.stderr
    served = list(predictor.predict_many(example.path for example in examples))
    truth = [example.label for example in examples]
    probabilities = [[p for _, p in sorted(answer.probabilities.items())] for answer in served]
    assert found["accuracy"] == metrics.accuracy_score(truth, [answer.label for answer in served])
    assert found["nlpd"] == pytest.approx(metrics.log_loss(truth, probabilities), abs=1e-6)
    assert found["accepted"]["count"] == sum(answer.decision == "accept" for answer in served)
    assert (found["images"], found["seen"]) == (len(examples), 0)
    assert found["verdict"]["headline"] in (tmp_path / "new" / "report.html").read_text("utf-8")


def test_seen_and_unreadable_images_are_called_out(run, shapes, tmp_path):
    trained = next(example for example in read_examples(shapes) if example.split == "train")
    folder = tmp_path / trained.label
    folder.mkdir()
    shutil.copy(trained.path, folder / "renamed.png")
    (folder / "cut.png").write_bytes(trained.path.read_bytes()[:60])
    result = run("--data", tmp_path)
    assert isinstance(result.exception, InputError)
    assert "1 of 2 images could not be read" in str(result.exception)
    assert "1 of these images took part in training" in result.stdout
    assert f"{trained.label}/cut.png" in result.stdout
    assert str(tmp_path) not in result.stdout


def test_the_report_never_overwrites_data(run, shapes, tmp_path):
    manifest = shutil.copy(shapes / "manifest.csv", tmp_path)
    result = run("--data", shapes, "--report", manifest)
    assert "is not an .html file" in str(result.exception)
    assert (tmp_path / "manifest.csv").read_bytes() == (shapes / "manifest.csv").read_bytes()


def test_the_cases_never_overwrite_data(run, shapes, tmp_path):
    manifest = shutil.copy(shapes / "manifest.csv", tmp_path)
    assert "not a table that --cases wrote" in str(
        run("--data", shapes, "--cases", manifest).exception
    )
    assert (tmp_path / "manifest.csv").read_bytes() == (shapes / "manifest.csv").read_bytes()


@pytest.fixture
def site(shapes, tmp_path):
    """Twelve test images under names that a spreadsheet would run, one with an unknown label."""
    examples = [example for example in read_examples(shapes) if example.split == "test"][::9]
    rows = [("path", "label", "patient", "Site")]
    for number, example in enumerate(examples):
        shutil.copy(example.path, tmp_path / (name := f"={number}+1;@é.png"))
        rows.append(
            (name, example.label if number else "-cyst", f"MRN{number}", "+A" * (number % 2))
        )
    with (tmp_path / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return examples


def test_cases_subgroups_and_a_comparison(run, site, predictor, tmp_path):
    table, report = tmp_path / "cases.csv", tmp_path / "report.html"
    outputs = "--cases", table, "--report", report, "--json"
    result = run("--data", tmp_path, "--by", "SITE", "--against", "shapes", *outputs)
    found, text = json.loads(result.stdout), table.read_text("utf-8-sig")
    assert (result.exit_code, found["unknown_labels"]) == (0, {"-cyst": 1})
    assert [(it["level"], it["images"]) for it in found["subgroups"]] == [("+A", 6), ("(blank)", 6)]
    assert {it["difference"] for it in found["comparison"]["figures"].values()} == {0}
    assert "MRN" not in text + result.stdout + report.read_text("utf-8")

    rows = list(csv.DictReader(text.splitlines()))
    assert [rows[0][key] for key in ("file", "truth", "right")] == ["'=0+1;'@é.png", "'-cyst", "0"]
    assert rows[1]["by_site"] == "'+A"
    for row, answer in zip(rows, predictor.predict_many(it.path for it in site), strict=True):
        assert (row["label"], row["decision"]) == (answer.label, answer.decision)
        assert row["prediction_set"] == "|".join(answer.prediction_set)
        served = [float(row[key]) for key in ("score", f"probability_{answer.label}")]
        assert served == pytest.approx([answer.score, answer.probabilities[answer.label]], abs=1e-5)


def test_a_failed_write_keeps_the_old_files_and_prints_the_results(
    run, site, tmp_path, monkeypatch
):
    table, report = tmp_path / "out" / "cases.csv", tmp_path / "out" / "report.html"
    assert run("--data", tmp_path, "--cases", table).exit_code == 0
    report.write_text("the old report")
    table.chmod(0o600)
    before = {path: path.read_bytes() for path in (table, report)}

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        result = run("--data", tmp_path, "--by", "site", "--cases", table, "--report", report)
    assert "No space left on device" in str(result.exception)
    assert "12 images in 12 groups" in result.stdout
    assert {path: path.read_bytes() for path in table.parent.iterdir()} == before

    run("--data", tmp_path, "--by", "site", "--cases", table)
    assert "by_site" in table.read_text("utf-8")
    assert table.stat().st_mode & 0o777 == 0o600


def test_only_models_of_one_task_are_compared(run, shapes, cells_repository):
    result = run("--data", shapes, "--against", cells_repository / "cells")
    assert "compare two models of one task" in str(result.exception)
