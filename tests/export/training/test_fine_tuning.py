import shutil
from dataclasses import replace

import pytest
import torch

from dropweights.calibration.collection import file_hash
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.run_export import export
from dropweights_export.training.loop import train
from dropweights_export.training.run import best_ensemble, read_run
from tests.serving import cli
from tests.shapes import CLASSES, write_shapes


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("site"), {"train": 60}, seed=1)


@pytest.fixture(scope="module")
def recipe(recipe_file):
    return load_recipe(recipe_file).changed("training", epochs=1, learning_rate=1e-9)


@pytest.fixture(scope="module")
def seen(shapes, run_folder):
    """Some of the images that the parent trained on."""
    trained = {image.file for image in read_run(run_folder).images if image.part == "train"}
    return [it for it in read_examples(shapes)[:120] if file_hash(it.path) in trained]


def test_a_few_steps_from_a_parent_beat_a_few_from_scratch(site, recipe_file, run_folder, tmp_path):
    line = ("train", recipe_file, "--data", site, "--epochs", 1, "--out")
    assert cli(*line, tmp_path / "tuned", "--from", run_folder).returncode == 0
    assert cli(*line, tmp_path / "new").returncode == 0
    tuned, new = (read_run(tmp_path / name).history[0] for name in ("tuned", "new"))
    assert tuned.training_loss < new.training_loss / 2
    assert "did not start from" in cli(*line, tmp_path / "new", "--from", run_folder).stderr


def test_a_class_keeps_its_weights_by_name(site, recipe, run_folder, tmp_path):
    names = {"disc": "zero", "ring": "Ring", "square": "square"}
    examples = [replace(it, label=names[it.label]) for it in read_examples(site)]
    run = train(recipe, site, examples, tmp_path, parent=run_folder)
    old = best_ensemble(run_folder, read_run(run_folder)).members[1][-1].weight
    new = best_ensemble(tmp_path, run).members[1][-1].weight
    torch.testing.assert_close(new[:2], old[1:])
    assert not torch.allclose(new[2], old[0], atol=0.01)


def test_what_any_ancestor_trained_on_never_calibrates(site, seen, recipe, run_folder, tmp_path):
    examples = read_examples(site)
    train(recipe, site, examples, tmp_path / "child", parent=run_folder)
    run = train(recipe, site, seen + examples, tmp_path / "next", parent=tmp_path / "child")
    assert {image.part for image in run.images[: len(seen)]} == {"train"}
    given = [replace(it, split="calibration") for it in seen]
    with pytest.raises(InputError, match=r"already seen .* cannot be used for calibration"):
        train(recipe, site, given + examples, tmp_path / "other", parent=tmp_path / "child")


def test_the_release_remembers_the_parents_images(site, seen, recipe, run_folder, tmp_path):
    train(recipe, site, read_examples(site), tmp_path / "run", parent=run_folder)
    release = export(tmp_path / "run", tmp_path / "models")
    rows = [f"{it.path},{it.label},{number}" for number, it in enumerate(seen)]
    (tmp_path / "seen.csv").write_text("\n".join(["path,label,group", *rows]))
    line = ("--model", release.folder, "--data", tmp_path / "seen.csv", "--to", tmp_path / "site")
    lax = ("--alpha", 0.3, *(f"--miss-cap={name}=none" for name in CLASSES))
    assert "were seen in training" in cli("calibrate", *line, *lax).stderr
    assert not (tmp_path / "site").exists()


def test_another_network_is_refused_and_nothing_is_written(site, recipe, run_folder, tmp_path):
    wider = recipe.changed("network", hidden=[32, 24])
    with pytest.raises(InputError, match="has a different network"):
        train(wider, site, read_examples(site), tmp_path / "run", parent=run_folder)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not repeatable")
def test_it_resumes_without_its_parent(site, recipe, run_folder, tmp_path):
    def interrupt(run, done):
        if done > 1:
            raise KeyboardInterrupt

    recipe = recipe.changed("training", epochs=2, batch_size=8, learning_rate=0.01)
    parent, examples = shutil.copytree(run_folder, tmp_path / "parent"), read_examples(site)
    whole = train(recipe, site, examples, tmp_path / "whole", parent=parent)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, site, examples, tmp_path / "broken", interrupt, parent=parent)
    shutil.rmtree(parent)
    assert train(recipe, site, examples, tmp_path / "broken") == whole
