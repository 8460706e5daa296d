"""A run as format version 1 wrote it: two epochs of a tiny network on shapes. Never renew it."""

import json

import pytest
import torch
from PIL import Image

from dropweights.errors import InputError
from dropweights_export.nn.networks import build_ensemble
from dropweights_export.recipes.schema import Recipe, load_recipe
from dropweights_export.saliency.explanation import explain
from dropweights_export.training.checkpoints import load_checkpoint, stored_run
from dropweights_export.training.optimisers import Optimiser
from dropweights_export.training.run import read_run
from tests.requirements import ROOT

FOLDER = ROOT / "tests" / "stored" / "run-1"


def test_it_answers_as_it_did_when_it_was_written(tmp_path):
    Image.linear_gradient("L").save(tmp_path / "ramp.png")
    found = explain(FOLDER, tmp_path / "ramp.png").samples.mean(axis=(0, 1))
    assert found == pytest.approx([0.347887, 0.356992, 0.295121], abs=1e-5)


def test_its_checkpoint_can_be_resumed():
    run = read_run(FOLDER)
    recipe = run.recipe.changed("training", epochs=3)
    ensemble = build_ensemble(recipe, len(run.classes)).to(memory_format=torch.channels_last)
    optimiser = Optimiser(ensemble, recipe.training, 3)
    unfinished = run.model_copy(update={"recipe": recipe})
    assert load_checkpoint(unfinished, FOLDER, ensemble, optimiser) == run.history


def test_its_recipe_file_still_names_it_although_defaults_have_changed():
    written = json.loads((FOLDER / "run.json").read_bytes())["recipe"]
    written["input"], written["referral"] = {"size": 32}, {}
    recipe = Recipe.model_validate(written).changed("training", epochs=2)
    found = stored_run(FOLDER, recipe, None).recipe
    assert (found.input.rule, found.training.site_balance) == ("stretch-resize-1", 0)
    assert stored_run(FOLDER, load_recipe(FOLDER / "run.json"), None).recipe == found
    with pytest.raises(InputError, match=r"training\.site_balance is 0"):
        stored_run(FOLDER, recipe.changed("training", site_balance=0.5), None)
