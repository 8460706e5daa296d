import json

import pytest
import torch
from torch import nn
from torch.nn import functional

from dropweights_export.recipes.schema import Augmentation, Training, load_recipe
from dropweights_export.training.augmentation import augment
from dropweights_export.training.losses import class_weights, training_loss
from dropweights_export.training.optimisers import PATIENCE, Optimiser
from dropweights_export.training.run import RECORD, read_run


def test_class_weights_multiply_the_cross_entropy():
    recipe = load_recipe("paper-covid")
    weights = class_weights(recipe, ("bacterial", "COVID19", "normal", "other", "viral"))
    assert weights.tolist() == [2, 50, 2, 1, 1]
    torch.manual_seed(0)
    logits, labels = torch.randn(10, 1, 5), torch.arange(10) % 5
    found = training_loss(lambda _: logits, (torch.zeros(10, 3, 16, 16), labels), weights, recipe)
    expected = functional.cross_entropy(logits[:, 0], labels, weights, reduction="none").mean()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("losses", "factor"),
    [([], 1), ([1] * PATIENCE, 1), ([1, *[2] * PATIENCE, 0.5], 0.2), ([1] * 11, 0.04)],
)
def test_each_plateau_cuts_the_rate_to_a_fifth(losses, factor):
    layer = nn.Linear(1, 1)
    nn.init.zeros_(layer.bias)
    layer.bias.grad = torch.ones(1)
    Optimiser(layer, Training(epochs=1, learning_rate=1, schedule="plateau"), 9).step(0, losses)
    assert -layer.bias.item() == pytest.approx(factor)


def test_vertical_flips_and_shear_move_only_their_own_axis():
    torch.manual_seed(0)
    images, truth = torch.rand(1, 1, 16, 16).expand(12, -1, -1, -1) * 255, torch.zeros(12, 2)
    flipped = augment(images, truth, Augmentation(flip_vertical=True))[0]
    same, upturned = (
        (flipped - it).abs().amax((1, 2, 3)) < 0.01 for it in (images, images.flip(2))
    )
    assert (same ^ upturned).all()
    assert 0 < same.sum() < len(same)

    rows = torch.arange(16.0)[:, None].expand(12, 1, 16, 16) * 10
    for stripes, moves in ((rows, False), (rows.mT, True)):
        sheared = augment(stripes, truth, Augmentation(shear=0.2))[0]
        assert ((sheared - stripes)[..., 4:12, 4:12].abs().max() > 1) == moves


def test_a_run_from_before_backbones_reads_the_same(run_folder, tmp_path):
    record = json.loads((run_folder / RECORD).read_bytes())
    recipe = record["recipe"]
    recipe.pop("backbone", None)
    recipe["training"].pop("class_weights", None)
    recipe["augmentation"] = {"flip": True, "shift": 0.05}
    (tmp_path / RECORD).write_text(json.dumps(record))
    assert read_run(tmp_path) == read_run(run_folder)
