import shutil
from copy import deepcopy
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import torch
from captum.attr import GuidedGradCam
from PIL import Image
from scipy.special import logit, softmax
from torch import nn
from torch.nn import functional
from typer.testing import CliRunner

from dropweights.cli import app
from dropweights.errors import ImageError, InputError
from dropweights.release.masks import draw_masks
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import Ensemble, build_ensemble, normalise
from dropweights_export.recipes.schema import Recipe, load_recipe
from dropweights_export.run_export import describe_masks
from dropweights_export.saliency.explanation import explain
from dropweights_export.saliency.maps import (
    CAM,
    GRADIENTS,
    GUIDED,
    GUIDED_CAM,
    METHODS,
    Map,
    saliency,
)
from dropweights_export.saliency.panel import draw_panel
from dropweights_export.training.run import best_ensemble, read_run
from tests import cells

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 32, 32), dtype=np.uint8)


@pytest.fixture(scope="module")
def found(run_folder, images):
    return explain(run_folder, images[0])


def maps_of(ensemble, pixels=PIXELS, target=1):
    masks = draw_masks(describe_masks(ensemble), 2, seed=0)
    return saliency(ensemble.eval(), pixels, masks, target), masks


@pytest.mark.filterwarnings("ignore:Setting backward hooks")
def test_maps_are_the_mean_and_spread_of_each_members_and_masks_own():
    torch.manual_seed(0)
    trunks = [nn.Sequential(nn.Conv2d(1, 6, 4, 4), nn.ReLU()) for _ in range(2)]
    heads, pool = [nn.Linear(6, 3) for _ in trunks], [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    pairs = list(zip(trunks, heads, strict=True))
    members = [nn.Sequential(trunk, *pool, DropWeights(head, 0.25)) for trunk, head in pairs]
    maps, masks = maps_of(Ensemble(members))

    image = torch.tensor(PIXELS[None], dtype=torch.float32, requires_grad=True)
    expected = {GRADIENTS: [], CAM: [], GUIDED: [], GUIDED_CAM: []}
    for (trunk, head), stack in zip(pairs, masks.values(), strict=True):
        for mask in stack:
            plain = Ensemble([nn.Sequential(trunk, *pool, masked := deepcopy(head))])
            masked.weight.data *= torch.from_numpy(mask) / 0.75
            last, weights = trunk(normalise(image)), masked.weight[1].view(1, 6, 1, 1) / 64
            for name, signal in ((GRADIENTS, weights), (GUIDED, weights.relu())):
                expected[name] += torch.autograd.grad(
                    last, image, signal.expand_as(last), retain_graph=True
                )
            cam = (last * weights).sum(1, keepdim=True).relu()
            expected[CAM].append(functional.interpolate(cam, 32, mode="bilinear"))
            expected[GUIDED_CAM].append(
                GuidedGradCam(plain, trunk).attribute(image, (0, 1), interpolate_mode="bilinear")
            )
    for name, samples in expected.items():
        values = torch.cat(samples).detach().abs().numpy()[:, 0]
        assert values.std(axis=0).max() > 0
        close = {"atol": 1e-4 * values.max(), "err_msg": name}
        np.testing.assert_allclose(maps[name].mean, values.mean(axis=0), **close)
        np.testing.assert_allclose(maps[name].spread, values.std(axis=0), **close)


def test_the_distribution_is_the_releases_before_its_temperature(found, predictor, images):
    served = np.log(predictor.predict(images[0], samples=True).samples)
    expected = softmax(served * predictor.release.manifest.temperature, axis=-1)
    np.testing.assert_allclose(found.samples, expected, atol=1e-4)
    assert found.classes[found.target] == images[0].parent.name


def test_every_map_changes_when_the_weights_are_randomised(found, run_folder):
    """The model randomisation test of Adebayo et al. (2018), against a change of masks alone."""
    run = read_run(run_folder)
    trained = best_ensemble(run_folder, run)
    redrawn = saliency(
        trained, found.pixels, draw_masks(describe_masks(trained), 5, seed=9), found.target
    )
    torch.manual_seed(1)
    random, _ = maps_of(build_ensemble(run.recipe, 3), found.pixels, found.target)
    for name in METHODS:
        same, other = (
            np.corrcoef(found.maps[name].mean.ravel(), maps[name].mean.ravel())[0, 1]
            for maps in (redrawn, random)
        )
        assert same > 0.95 > 0.8 > other, (name, same, other)


@pytest.mark.parametrize(
    ("backbone", "methods"),
    [
        ({"name": "test_resnet"}, METHODS),
        ({"name": "test_resnet", "frozen": "layer1", "output": "layer2"}, METHODS),
        ({"name": "test_convnext", "frozen": "none"}, (GRADIENTS, CAM)),
        ({"name": "test_vit"}, (GRADIENTS,)),
    ],
)
def test_backbones_get_the_maps_that_apply_and_a_reason_for_the_rest(backbone, methods, found):
    torch.manual_seed(0)
    recipe = Recipe(
        name="backbone",
        input={"size": 64},
        backbone=backbone,
        network={"hidden": [16], "rates": [0.3]},
        training={"epochs": 1},
    )
    maps, _ = maps_of(build_ensemble(recipe, 3), np.tile(PIXELS, (1, 2, 2)))
    assert tuple(name for name, it in maps.items() if isinstance(it, Map)) == methods
    assert maps[GRADIENTS].spread.max() > 0
    assert all(maps[name].mean.shape == (64, 64) for name in methods)
    if len(methods) == 1:
        odd = replace(found, maps=maps, classes=(r"$\nosuch$",) * 3)
        assert Image.open(BytesIO(draw_panel(odd))).format == "PNG"


def test_the_command_writes_one_panel_and_never_over_the_image(
    run_folder, images, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(images[0], "scan.png")
    command = ["explain", str(run_folder), "scan.png"]
    done = CliRunner().invoke(app, [*command, "--class", "RING", "--passes", "2"])
    assert done.output.startswith("Wrote scan.saliency.png, for ring")
    assert np.asarray(Image.open("scan.saliency.png")).std() > 20
    refused = CliRunner().invoke(app, [*command, "--output", str(tmp_path / "scan.png")])
    assert "would overwrite" in str(refused.exception)
    assert (tmp_path / "scan.png").read_bytes() == images[0].read_bytes()


def test_a_panel_replaces_only_that_of_the_same_image(
    found, run_folder, images, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dropweights_export.saliency.explanation.explain", lambda *_, **__: found)
    picture = images[2].read_bytes()
    monkeypatch.setattr("dropweights_export.saliency.panel.draw_panel", lambda _: picture)
    shutil.copy(images[0], "scan.png")
    command = ["explain", str(run_folder), "scan.png"]
    assert [CliRunner().invoke(app, command).exit_code for _ in range(2)] == [0, 0]
    shutil.copy(images[1], "scan.png")
    shutil.copy(images[0], "other.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options in ([], ["--output", "other.png"]):
        assert "would overwrite" in str(CliRunner().invoke(app, command + options).exception)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_each_finding_has_its_own_sigmoid(found, run_folder, images, tmp_path):
    run = read_run(run_folder)
    recipe = run.recipe.model_copy(update={"task": "multi-label"})
    shutil.copy(run_folder / "best.safetensors", tmp_path)
    run.model_copy(update={"recipe": recipe}).save(tmp_path)
    samples = explain(tmp_path, images[0]).samples
    assert not np.allclose(samples.sum(axis=-1), 1, atol=0.01)
    np.testing.assert_allclose(softmax(logit(samples), axis=-1), found.samples, atol=1e-4)


def test_what_cannot_be_explained_is_refused(run_folder, images, tmp_path):
    with pytest.raises(InputError, match="the classes are disc, ring, square"):
        explain(run_folder, images[0], label="cube")
    with pytest.raises(ImageError, match=r"absent\.png"):
        explain(run_folder, tmp_path / "absent.png")
    (tmp_path / "cells.toml").write_text(cells.RECIPE)
    recipe = load_recipe(tmp_path / "cells.toml")
    read_run(run_folder).model_copy(update={"recipe": recipe}).save(tmp_path)
    with pytest.raises(InputError, match=r"segmentation run.*predict --output"):
        explain(tmp_path, images[0])
