"""A site's whole way with a stored release. `make test-floors` runs it on the oldest libraries."""

import json

import pytest

from dropweights import Client, Predictor
from tests.requirements import ROOT
from tests.serving import cli, serving
from tests.shapes import write_shapes

STORED = ROOT / "tests" / "stored"


def test_calibrate_evaluate_and_serve(tmp_path):
    data = write_shapes(tmp_path / "site", {"calibration": 150, "test": 30}, seed=3)
    models, report = tmp_path / "models", tmp_path / "report.html"
    old = STORED / "releases-1" / "shapes"
    calibrated = cli("calibrate", "--model", old, "--data", data, "--to", models)
    assert "With 95% confidence" in calibrated.stdout, calibrated.stderr

    new = models / "shapes"
    evaluated = cli("evaluate", "--model", new, "--data", data, "--json", "--report", report)
    assert json.loads(evaluated.stdout)["accuracy"] > 0.9, evaluated.stderr
    assert "<svg" in report.read_text("utf-8") or "data:image" in report.read_text("utf-8")

    image = next(data.glob("ring/*"))
    with serving("--repository", models) as server, Client(server.address) as client:
        remote = client.predict("shapes", image)
    local = Predictor(new).predict(image)
    assert (remote.label, remote.certificate) == ("ring", local.certificate)
    assert remote.probabilities == pytest.approx(local.probabilities, abs=1e-6)
