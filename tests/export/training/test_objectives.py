import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from dropweights import Predictor
from dropweights.datasets.examples import Example, read_examples
from dropweights.errors import InputError
from dropweights_export.recipes.schema import Augmentation, Training, load_recipe
from dropweights_export.run_export import export
from dropweights_export.training.augmentation import augment
from dropweights_export.training.loop import train
from dropweights_export.training.objectives import objective_of
from dropweights_export.training.optimisers import PATIENCE, Optimiser
from dropweights_export.training.run import RECORD, read_run


def test_class_weights_multiply_the_cross_entropy():
    recipe = load_recipe("paper-covid")
    labels = ("bacterial", "COVID19", "normal", "other", "viral")
    objective = objective_of(recipe, [Example(Path(it), it, None, None) for it in labels])
    weights = objective.weights
    assert weights.tolist() == [50, 2, 2, 1, 1]
    torch.manual_seed(0)
    logits, labels = torch.randn(10, 1, 5), torch.arange(10) % 5
    found = objective.loss(logits, objective.targets(labels))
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


@pytest.fixture
def multi_label(recipe_file, tmp_path):
    (tmp_path / "recipe.toml").write_text('task = "Multi-Label"' + recipe_file.read_text())
    return load_recipe(tmp_path / "recipe.toml")


def test_an_unknown_finding_is_left_out_of_the_loss_and_of_validation(multi_label, tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    (tmp_path / "manifest.csv").write_text("path,Bar,Disc\na,1,\nb,0,1")
    examples = read_examples(tmp_path, task="multi-label")
    objective = objective_of(multi_label, examples)
    truth = torch.stack([torch.from_numpy(row) for row in objective.truths(examples, [])])
    logits = torch.tensor([[[0.5, 9.0]], [[1.0, 2.0]]], requires_grad=True)
    expected = functional.binary_cross_entropy_with_logits(
        torch.tensor([0.5, 1, 2]), torch.tensor([1.0, 0, 1]), reduction="none"
    )
    loss = objective.loss(logits, objective.targets(truth))
    loss.backward()
    torch.testing.assert_close(loss, expected.mean())
    assert (logits.grad != 0).flatten().tolist() == [True, False, True, True]
    losses, right = objective.judge(logits, truth)
    torch.testing.assert_close(losses, expected)
    assert right.tolist() == [True, False, True]


def test_findings_train_and_export_and_never_become_joined_classes(
    findings, multi_label, recipe_file, tmp_path
):
    with pytest.raises(InputError, match=r'joins several findings.* task = "multi-label"'):
        train(load_recipe(recipe_file), findings, read_examples(findings), tmp_path / "run")
    examples = read_examples(findings, task="multi-label")
    recipe = multi_label.changed("training", batch_size=16)
    train(recipe, findings, examples, tmp_path / "run")
    predictor = Predictor(export(tmp_path / "run", tmp_path / "models"))
    unseen = [it for it in examples if it.split == "test"]
    answers = predictor.predict_many(it.path for it in unseen)
    found = [{name for name, it in answer.findings.items() if it.present} for answer in answers]
    assert sum(names == it.findings.present for names, it in zip(found, unseen, strict=True)) >= 90
