"""A run as format version 1 wrote it: two epochs of a tiny network on shapes. Never renew it."""

import pytest
import torch
from PIL import Image

from dropweights_export.nn.networks import build_ensemble
from dropweights_export.saliency.explanation import explain
from dropweights_export.training.loop import _resume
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
    assert _resume(unfinished, FOLDER, ensemble, optimiser) == run.history
