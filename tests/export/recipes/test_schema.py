import pytest
import torch

from dropweights.errors import InputError
from dropweights_export.nn.layers import masked_layers
from dropweights_export.nn.networks import build_ensemble
from dropweights_export.recipes.schema import load_recipe
from tests.shapes import RECIPE


def test_paper_cnn_is_the_papers_network():
    ensemble = build_ensemble(load_recipe("paper-cnn"), classes=4)
    member = ensemble.members[0]
    kinds = [type(module).__name__ for module in member.modules() if not list(module.children())]
    assert kinds == [
        *["Conv2d", "ReLU", "BatchNorm2d", "MaxPool2d"] * 2,
        *["Flatten", "Linear", "ReLU", "Linear", "ReLU", "Linear"],
    ]
    assert [layer.mask_shape[0] for layer in masked_layers(member).values()] == [64, 32]
    assert ensemble(torch.zeros(2, 3, 64, 64)).shape == (2, 5, 4)


def test_members_differ_in_rate_and_may_share_a_trunk():
    recipe = load_recipe("small-cnn")
    own = build_ensemble(recipe.changed("network", shared_trunk=False), 4)
    shared = build_ensemble(recipe.changed("network", shared_trunk=True), 4)
    rates = [next(iter(masked_layers(member).values())).rate for member in shared.members]
    assert rates == list(recipe.network.rates)
    assert not list(own.shared.parameters())
    assert all(parameter.ndim < 4 for parameter in shared.members.parameters())


def test_a_recipe_saved_on_windows_reads_the_same(recipe_file, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_bytes(RECIPE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe(path) == load_recipe(recipe_file)


def test_a_choice_may_have_any_letter_case(recipe_file, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text(RECIPE.replace('"muon"', '"Muon"\nschedule = "LINEAR"'))
    assert load_recipe(path) == load_recipe(recipe_file)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("epochs", "epocs", "training.epocs"),
        ("[0.1, 0.3]", "[0.1, 1.0]", "network.rates.1"),
        ("[0.1, 0.3]", "[0.0]", "above 0"),
        ("passes = 5", "passes = 1", "serving.passes"),
        ("calibration = 0.35", "calibration = 0.9", "nothing to train on"),
        ('"shapes"', '"../shapes"', "name"),
        ("size = 32", "size = ", "line 5"),
    ],
)
def test_a_faulty_recipe_is_refused_by_key(old, new, named, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError, match=named) as caught:
        load_recipe(path)
    assert "\n" not in str(caught.value)


def test_an_unknown_name_lists_the_built_in_recipes():
    with pytest.raises(InputError, match=r"brain-mri.*paper-cnn"):
        load_recipe("brian-mri")


def test_a_waiver_or_code_applies_in_any_letter_case_and_only_to_a_class_of_the_data():
    chest = load_recipe("chest-xray")
    assert chest.target(["COVID19", "normal"]).miss_caps == {"COVID19": None}
    assert chest.target(["normal", "pneumonia"]).miss_caps == {}
    assert list(load_recipe("nuclei").codes(["background", "Nucleus"])) == ["Nucleus"]


def test_a_backbone_is_not_given_input_that_is_scaled_already():
    own = {"rule": "network-resize-1", "intensity": {"scale": "z-score"}}
    with pytest.raises(InputError, match=r"takes no input\.intensity"):
        load_recipe("chest-xray").changed("input", **own)
