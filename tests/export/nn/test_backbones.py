import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from dropweights import Predictor
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from dropweights_export.graph.verification import verify
from dropweights_export.nn.backbones import build_backbone
from dropweights_export.nn.networks import build_ensemble, normalise
from dropweights_export.recipes.schema import Backbone, load_recipe
from dropweights_export.run_export import build_graphs, export
from dropweights_export.training import feature_cache
from dropweights_export.training.loop import train
from dropweights_export.training.run import BEST, best_ensemble, read_run
from tests.shapes import write_shapes

RESNET, VIT = "test_resnet.r160_in1k", "test_vit.r160_in1k"
RECIPE = """
name = "tuned"
input = { size = 32 }
backbone = { name = "timm/test_resnet.r160_in1k", weights = "tiny.safetensors", frozen = "layer1" }
network = { hidden = [16], rates = [0.1, 0.3], shared_trunk = true }
training = { epochs = 3, batch_size = 16, optimiser = "muon", learning_rate = 0.01 }
serving = { passes = 3 }
"""


def saved(name, path, **options):
    """A random network with batch statistics of its own, as a trained one has."""
    torch.manual_seed(0)
    model = timm.create_model(name, **options)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1)
            module.running_mean.normal_(0, 0.1)
    save_file(model.state_dict(), path)
    return model.eval()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("few"), {"train": 90, "test": 6})


@pytest.fixture
def recipe(tmp_path):
    saved(RESNET, tmp_path / "tiny.safetensors")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return load_recipe(tmp_path / "recipe.toml")


def pixels(channels=1, size=32):
    return torch.randint(256, (3, channels, size, size), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("name", "frozen", "channels"),
    [
        (RESNET, "all", 1),
        (RESNET, "none", 3),
        (RESNET, "layer2", 3),
        ("test_convnext.r160_in1k", "stages.1", 1),
        ("test_efficientnet.r160_in1k", "blocks.1", 1),
        (VIT, "blocks.2", 1),
    ],
)
def test_the_parts_compute_what_timm_does(name, frozen, channels, recipe, tmp_path):
    model = saved(name, tmp_path / "own.safetensors")
    settings = Backbone(name=name, weights=tmp_path / "own.safetensors", frozen=frozen)
    rule = recipe.changed("input", size=160, channels=channels).input
    first, second, width = build_backbone(settings, rule, pretrained=True)
    images, config = pixels(channels, 160), model.pretrained_cfg
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    model.reset_classifier(0)
    expected = model((images.expand(-1, 3, -1, -1) / 255 - mean) / std)
    found = second.eval()(first(normalise(images)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert width == expected.shape[1]
    counts = [sum(p.numel() for p in it.parameters()) for it in (first, second, model)]
    assert counts[0] + counts[1] == counts[2]
    assert (counts[0] == 0, counts[1] == 0) == (frozen == "none", frozen == "all")


@pytest.mark.parametrize(("pooling", "pool"), [("mean", torch.mean), ("max", torch.amax)])
def test_an_output_is_that_stage_pooled(pooling, pool, recipe, tmp_path):
    model = saved(RESNET, tmp_path / "tiny.safetensors")
    settings = recipe.changed("backbone", output="layer3", pooling=pooling).backbone
    first, second, _ = build_backbone(settings, recipe.input, pretrained=True)
    x = normalise(pixels())
    maps = model.forward_intermediates(first[0](x), indices=[3], intermediates_only=True)[0]
    torch.testing.assert_close(second.eval()(first(x)), pool(maps, (2, 3)))
    assert not any("layer4" in name for name in second.state_dict())


@pytest.mark.parametrize("flip", [False, True], ids=["cached", "augmented"])
def test_only_what_is_not_frozen_changes(flip, recipe, data, tmp_path):
    recipe = recipe.changed("augmentation", flip=flip).changed("network", shared_trunk=False)
    run = train(recipe.changed("training", epochs=1), data, read_examples(data), tmp_path / "run")
    before = build_ensemble(recipe, 3, pretrained=True).state_dict()
    after = best_ensemble(tmp_path / "run", run).state_dict()
    assert any("layer1" in name and "running_mean" in name for name in after)
    for name in after:
        assert torch.equal(before[name], after[name]) == name.startswith("shared."), name


def test_the_frozen_part_reads_each_image_once_if_the_cache_fits(
    recipe, data, tmp_path, monkeypatch
):
    def images_read(folder):
        counts = []

        def count(module, inputs, output):
            if type(module).__name__ == "Frozen":
                counts.append(len(output))

        with torch.nn.modules.module.register_module_forward_hook(count):
            run = train(recipe, data, read_examples(data), tmp_path / folder)
        return sum(counts) / sum(image.part != "calibration" for image in run.images), run

    once, fast = images_read("cached")
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 1000)
    thrice, plain = images_read("plain")
    assert (round(once), round(thrice)) == (1, 3)
    assert fast.history[0].training_loss == pytest.approx(plain.history[0].training_loss, rel=0.05)


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not repeatable")
def test_a_run_resumes_and_exports_without_its_backbones_file(recipe, data, tmp_path):
    def interrupt(run, done):
        if done > 1.2:
            raise KeyboardInterrupt

    recipe, examples = recipe.changed("training", class_weights={"Ring": 5}), read_examples(data)
    whole = train(recipe, data, examples, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, examples, tmp_path / "run", interrupt)
    recipe.backbone.weights.unlink()
    assert train(recipe, data, examples, tmp_path / "run") == whole

    release = export(tmp_path / "run", tmp_path / "models", notes="Drawn shapes.")
    assert Predictor(release).predict(examples[0].path).label in whole.classes
    card = next((tmp_path / "models").rglob("*.md")).read_text()
    assert "(Ring 5). That skews the probabilities" in card
    assert "Drawn shapes." in card


def test_a_transformer_trains_at_another_size_and_exports(recipe, data, tmp_path):
    saved(VIT, recipe.backbone.weights)
    recipe = recipe.changed("backbone", name=VIT, frozen="blocks.0", output="blocks.1")
    run = train(recipe.changed("training", epochs=1), data, read_examples(data), tmp_path / "run")
    ensemble = best_ensemble(tmp_path / "run", run)
    verify(ensemble, build_graphs(ensemble, recipe), pixels().numpy())


def test_paper_covid_runs(tmp_path):
    """Its own network, on small images, with the members' trunks as one."""
    recipe = load_recipe("paper-covid")
    saved(recipe.backbone.name, tmp_path / "resnet.safetensors")
    rng = np.random.default_rng(0)
    for name in recipe.training.class_weights:
        (tmp_path / "films" / name).mkdir(parents=True)
        for number, image in enumerate(rng.integers(256, size=(5, 40, 40), dtype=np.uint8)):
            Image.fromarray(image).save(tmp_path / "films" / name / f"{number}.png")
    recipe = (
        recipe.changed("backbone", weights=tmp_path / "resnet.safetensors")
        .changed("input", size=48)
        .changed("network", shared_trunk=True)
        .changed("training", epochs=1)
    )
    train(recipe, tmp_path / "films", read_examples(tmp_path / "films"), tmp_path / "run")
    before, after = load_file(recipe.backbone.weights), load_file(tmp_path / "run" / BEST)
    moved = (after["shared.1.stem.conv.weight"] - before["stem.conv.weight"]).abs().max()
    assert 0 < moved < 5e-5
    assert after["shared.0.0.mean"].flatten().tolist() == pytest.approx([0.5] * 3, abs=0.02)
    assert read_run(tmp_path / "run").classes == ("bacterial", "covid19", "normal", "viral")
    shutil.rmtree(tmp_path / "run")


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        ("backbone", {"name": "resnet51"}, "timm has no model 'resnet51'"),
        ("backbone", {"name": "resnet18.nothing"}, "timm has no model"),
        ("backbone", {"name": "resnet18.a1_in1k"}, "does not hold the weights of resnet18"),
        ("backbone", {"weights": "absent.safetensors"}, "there is no file"),
        ("backbone", {"weights": __file__}, "does not hold the weights"),
        ("backbone", {"frozen": "layer9"}, "no layer 'layer9'; its stages are: .*layer4"),
        ("backbone", {"frozen": "layer2.0.conv1"}, "cannot be cut after"),
        ("backbone", {"frozen": "layer3", "output": "layer2"}, "cannot be cut after"),
        ("network", {"widths": [8]}, "takes the place of"),
        ("network", {"masked_stages": 1}, "masked_stages"),
        ("training", {"class_weights": {"covid19": 50}}, "the classes are disc, ring, square"),
        ("training", {"class_weights": {"disc": 0}}, "class_weights.disc"),
    ],
)
def test_a_fault_is_named_and_writes_nothing(section, values, message, recipe, data, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        train(recipe.changed(section, **values), data, read_examples(data), tmp_path / "run")
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "run").exists()
