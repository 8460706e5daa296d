import json
import shutil
from importlib.metadata import version

import pytest

from tests.serving import cli
from tests.shapes import write_shapes


@pytest.mark.parametrize("remote", [False, True])
def test_json_lines_follow_the_input_and_match_python(
    remote, server, repository, predictor, images, tmp_path
):
    (tmp_path / "cut.png").write_bytes(images[0].read_bytes()[:300])
    paths = [*images[:20], tmp_path / "cut.png", *images[20:]]
    where = ["--server", server.address] if remote else ["--repository", repository]
    done = cli("predict", "--model", "shapes", *where, "--json", "--samples", *paths)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (1, "")
    assert [line["file"] for line in lines] == list(map(str, paths))
    assert set(lines.pop(20)) == {"file", "error"}
    for line, path in zip(lines, images, strict=True):
        expected = predictor.predict(path)
        assert line["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
        assert line["uncertainty"]["entropy"] == pytest.approx(
            expected.uncertainty.entropy, abs=1e-5
        )
        assert (line["label"], line["decision"]) == (expected.label, expected.decision)
        assert len(line["samples"]) == 2


def test_the_table_shows_names_as_text_and_says_what_was_skipped(repository, images, tmp_path):
    shutil.copy(images[0], tmp_path / "[red]\x1b[2Jscan.png")
    shutil.copy(images[0], tmp_path / ".hidden.png")
    done = cli("predict", "--model", repository / "shapes" / "1", tmp_path)
    assert done.returncode == 0
    assert "[red]\\x1b[2Jscan.png" in done.stdout
    assert images[0].parent.name in done.stdout
    assert "not a medical device" in done.stdout
    assert "the set holds the true class for 90% of each class" in done.stdout
    assert ".hidden.png" in done.stderr


def test_many_skips_and_failures_are_counted(repository, images, tmp_path):
    shutil.copy(images[0], tmp_path / "good.png")
    (tmp_path / "bad.png").touch()
    for number in range(25):
        (tmp_path / f"viewer{number}.dll").write_text("MZ")
    lines = cli("predict", "--model", repository / "shapes", tmp_path).stderr.splitlines()
    assert len(lines) == 13
    assert lines[10] == "skipped 15 more: not an image"
    assert "1 of 2 images failed" in lines[-1]


def test_the_version_is_the_distributions():
    assert cli("--version").stdout.split() == ["dropweights", version("dropweights")]


def test_failures_are_one_line(server, repository, images, tmp_path):
    damaged = shutil.copytree(repository, tmp_path / "damaged")
    (damaged / "shapes" / "1" / "masks.npz").unlink()
    (tmp_path / "empty").mkdir()
    taken = server.metrics_url.split(":")[2].split("/")[0]
    for arguments, cause in [
        (["predict", "--model", "shape", "--repository", repository, images[0]], "no model"),
        (["predict", "--model", damaged / "shapes", images[0]], "damaged"),
        (["predict", "--model", "shapes", tmp_path / "empty"], "no image"),
        (["serve", "--repository", damaged], "damaged"),
        (["serve", "--repository", tmp_path / "empty"], "no release"),
        (["serve", "--repository", repository, "--metrics-port", taken], "--metrics-port"),
        (["serve", "--port", 99999], "port"),
    ]:
        done = cli(*arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr.startswith("error: ")
        assert done.stderr.count("\n") == 1
        assert cause in done.stderr


def test_a_small_folder_per_class_trains_and_exports_after_moving(recipe_file, tmp_path):
    data = write_shapes(tmp_path / "data", {"train": 45})
    (data / "manifest.csv").unlink()
    trained = cli("train", recipe_file, "--data", data, "--out", tmp_path / "run", "--epochs", 2)
    assert trained.returncode == 0, trained.stderr
    assert "epoch 2/2" in trained.stderr
    moved = data.rename(tmp_path / "moved")
    exported = cli(
        "export", tmp_path / "run", "--to", tmp_path / "out", "--data", moved, "--name", "own"
    )
    assert exported.returncode == 0, exported.stderr
    assert "Cannot certify" in exported.stdout
    answered = cli(
        "predict", "--model", tmp_path / "out" / "own", "--json", next(moved.glob("*/*"))
    )
    assert "not_certified" in json.loads(answered.stdout)["reasons"]


def test_a_rerun_neither_reads_nor_leaves_its_earlier_results(cells_repository, cells, tmp_path):
    shutil.copy(cells / "images" / "000.png", tmp_path / "a.png")
    command = ("predict", "--model", cells_repository / "cells", "--output", tmp_path / "out")
    assert cli(*command, tmp_path).returncode == 0
    assert len(list((tmp_path / "out").iterdir())) == 4
    assert cli(*command, "--maps", "none", "--no-panel", tmp_path).returncode == 0
    left = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert left == ["a.answer.json", "a.mask.png"]
