import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from dropweights.prediction import MapName
from tests.serving import serving

MAPS = get_args(MapName)


@pytest.fixture
def run(cells_repository):
    model = ["predict", "--model", "cells", "--repository", cells_repository]
    return lambda *given, **how: CliRunner().invoke(app, list(map(str, [*model, *given])), **how)


@pytest.mark.parametrize("remote", [False, True])
def test_the_files_hold_what_python_answers(
    remote, run, cells, cells_repository, segmenter, tmp_path
):
    sources = [tmp_path / "a.png", tmp_path / "cut.png", tmp_path / "a.tif"]
    shutil.copy(cells / "images" / "170.png", sources[0])
    sources[1].write_bytes(sources[0].read_bytes()[:80])
    Image.open(cells / "images" / "171.png").save(sources[2])
    with ExitStack() as stack:
        server = remote and stack.enter_context(serving("--repository", cells_repository))
        where = ["--server", server.address] if server else []
        done = run(*where, "--json", "--output", tmp_path / "new" / "out", *sources)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.exit_code, set(lines.pop(1))) == (1, {"file", "error"})
    assert len(list((tmp_path / "new" / "out").iterdir())) == 8
    for line, stem in zip(lines, ["a", "a-2"], strict=True):
        expected, files = segmenter.predict(line["file"], maps=MAPS).segmentation, line["outputs"]
        assert files["mask"] == str(tmp_path / "new" / "out" / f"{stem}.mask.png")
        np.testing.assert_array_equal(Image.open(files["mask"]), expected.mask)
        assert list(line["areas"].values()) == np.bincount(expected.mask.ravel()).tolist()
        with np.load(files["maps"]) as maps:
            for name in MAPS:
                np.testing.assert_allclose(maps[name], expected.maps[name], atol=1e-4, strict=True)
        assert Image.open(files["panel"]).mode == "RGB"
        stored = json.loads(Path(files["answer"]).read_bytes())
        assert stored.pop("stamp")
        assert stored | {"outputs": files} == line


def test_fewer_maps_fit_a_limit_that_all_do_not(run, cells, tmp_path):
    arguments = "--output", tmp_path, cells / "images" / "170.png"
    limit = {"env": {"DROPWEIGHTS_MAX_ANSWER_BYTES": "30000"}}
    refused = run(*arguments, **limit)
    assert (refused.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "ask for fewer maps" in refused.stderr

    table = run("--maps", "Epistemic, aleatoric", "--no-panel", *arguments, **limit).stdout
    assert "score" in table.splitlines()[0]
    assert "170.{mask.png,maps.npz,answer.json}" in table
    with np.load(tmp_path / "170.maps.npz") as maps:
        assert list(maps) == ["aleatoric", "epistemic"]
    line = json.loads(run("--maps", "none", "--json", *arguments, **limit).stdout)
    assert list(line["outputs"]) == ["mask", "panel", "answer"]


def test_options_that_cannot_apply_are_refused(run, cells, repository, tmp_path):
    classifier = "--model", repository / "shapes", "--output", tmp_path
    for arguments, cause in [
        (["--maps", "epistemic"], "needs --output"),
        (["--maps", "none,epistemic", "--output", tmp_path], "takes none, or some of"),
        (classifier, "classifies"),
        ([*classifier, "--maps", "none"], "classifies"),
    ]:
        assert cause in str(run(*arguments, cells / "images" / "170.png").exception)
    assert not list(tmp_path.iterdir())


def test_a_new_image_at_an_old_path_replaces_nothing(run, cells, tmp_path):
    masks = []
    for name in ("170.png", "171.png", "170.png"):
        shutil.copy(cells / "images" / name, tmp_path / "IM1.png")
        line = json.loads(run("--json", "--output", tmp_path / "out", tmp_path / "IM1.png").stdout)
        masks.append(Path(line["outputs"]["mask"]).name)
    assert masks == ["IM1.mask.png", "IM1-2.mask.png", "IM1.mask.png"]


def after_each_answer(monkeypatch, act):
    real = Predictor.predict_many

    def predict_many(*arguments, **options):
        for number, answer in enumerate(real(*arguments, **options)):
            act(number)
            yield answer

    monkeypatch.setattr(Predictor, "predict_many", predict_many)


def test_an_image_that_is_swapped_during_its_run_gets_no_files(run, cells, tmp_path, monkeypatch):
    source = shutil.copy(cells / "images" / "170.png", tmp_path)
    after_each_answer(monkeypatch, lambda _: shutil.copy(cells / "images" / "171.png", source))
    done = run("--output", tmp_path / "out", source)
    assert (done.exit_code, (tmp_path / "out").exists()) == (1, False)
    assert "changed while it was read" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_prints_its_finished_answers(run, cells, monkeypatch, stop):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    after_each_answer(monkeypatch, lambda number: number == 2 and signal.raise_signal(stop))
    done = run(*(cells / "images" / f"{number}.png" for number in range(170, 174)))
    signal.signal(signal.SIGINT, before)
    assert done.exit_code == 128 + stop
    assert [f"{it}.png" in done.stdout for it in (170, 171, 172)] == [True, True, False]
    assert "not a medical device" in done.stdout
