import json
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
