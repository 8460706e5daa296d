import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from dropweights.cli import app
from dropweights.errors import InputError, UnknownModelError
from dropweights.loadtest import workload


@pytest.fixture
def loadtest(server):
    def run(*arguments):
        command = ["loadtest", "--server", server.address, "--model", "shapes", *arguments]
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    return run


@pytest.fixture
def broken(images, tmp_path):
    (path := tmp_path / "broken.png").write_bytes(images[0].read_bytes()[:60])
    return path


def test_the_figures_agree_with_the_server(loadtest, server, predictor, images, broken, tmp_path):
    before, plot = server.metric("dropweights_decisions_total"), tmp_path / "run.PNG"
    done = loadtest(*images, broken, "--requests", 82, "--duration", 120, "--json", "--plot", plot)
    found = json.loads(done.stdout)

    assert done.exit_code == 0
    assert found["statuses"] == {"OK": 80, "INVALID_ARGUMENT": 2}
    assert server.metric("dropweights_decisions_total") - before == 80 + 1  # And the first call.
    referred = [answer.decision == "refer" for answer in predictor.predict_many(images)]
    assert found["referral_rate"] == sum(referred) / len(images)
    with Image.open(plot) as picture:
        assert picture.format == "PNG"


def test_an_open_loop_prints_a_table(loadtest, images):
    done = loadtest(images[0], "--rate", 20, "--duration", 0.5)
    assert "OK 10\n" in done.stdout
    assert "p99" in done.stdout


def test_a_run_without_an_answer_fails(loadtest, broken):
    done = loadtest(broken, "--requests", 3, "--json")
    assert done.exit_code == 1
    assert json.loads(done.stdout)["latency_ms"] is None


def test_a_large_folder_is_not_read_whole(loadtest, images, monkeypatch):
    monkeypatch.setattr(workload, "MAX_HELD_BYTES", 1)
    done = loadtest(*images, "--requests", 1, "--json")
    assert json.loads(done.stdout)["images"] == 1
    assert "this and 38 more" in done.stderr


def test_an_unknown_model_stops_the_run_before_it_starts(loadtest, images):
    with pytest.raises(UnknownModelError):
        loadtest(images[0], "--model", "other")


@pytest.mark.parametrize(
    "options",
    [
        "--rate 5 --concurrency 2",
        "--plot run.txt",
        "--plot no/a.png",
        "--frame -1",
    ],
)
def test_bad_options_are_refused(loadtest, images, options):
    with pytest.raises(InputError):
        loadtest(images[0], *options.split())


def test_the_plot_never_replaces_an_input(loadtest, broken):
    with pytest.raises(InputError, match="among the images"):
        loadtest(broken, "--plot", broken)
