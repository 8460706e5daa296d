"""Balancing over sites, leaving one out, and the warnings about the data."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, strategies
from PIL import Image

from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.training.data_checks import data_warnings
from dropweights_export.training.partition import partition
from dropweights_export.training.sampling import epoch_order, site_weights


@pytest.fixture(scope="module")
def recipe(recipe_file):
    return load_recipe(recipe_file)


@pytest.fixture(scope="module")
def examples(shapes):
    """A tenth of the discs and squares are from the south, and everything else from the north."""

    def site(example):
        return "South" if example.group.endswith("7") and example.label != "ring" else "north"

    return [replace(it, columns={"site": site(it)}) for it in read_examples(shapes)]


def warnings(examples, recipe):
    return list(data_warnings(partition(examples, recipe), examples, recipe))


@pytest.mark.parametrize("balance", [0, 0.5, 1])
def test_sites_are_balanced_within_each_class_and_classes_keep_their_shares(
    balance, examples, recipe
):
    parts = partition(examples, recipe)
    cells = [(parts.images[row].label, parts.sites[row]) for row in parts.rows("train")]
    sizes, shares = Counter(cells), Counter()
    for cell, weight in zip(cells, site_weights(parts, balance).tolist(), strict=True):
        shares[cell] += weight
    north, south = (0, "north"), (0, "South")
    assert shares[north] + shares[south] == pytest.approx(sizes[north] + sizes[south])
    ratio = sizes[south] / sizes[north]
    assert shares[south] / shares[north] == pytest.approx(ratio ** (1 - balance))


def test_group_balance_gives_every_patient_the_same_share(examples, recipe):
    parts, shares = partition(examples, recipe), Counter()
    for row, weight in zip(parts.rows("train"), site_weights(parts, 0, 1).tolist(), strict=True):
        shares[parts.images[row].group] += weight
    assert len(shares) < len(parts.rows("train"))
    assert min(shares.values()) == pytest.approx(max(shares.values()))


@given(strategies.lists(strategies.floats(0.01, 20), min_size=2, max_size=50))
def test_an_epoch_reads_each_image_as_often_as_its_weight_says(values):
    weights = torch.tensor(values, dtype=torch.float64)
    weights /= weights.mean()
    torch.manual_seed(0)
    counts = epoch_order(weights).bincount(minlength=len(weights))
    assert counts.sum() == len(weights)
    assert (counts - weights).abs().max() <= 1


def test_a_site_that_is_left_out_is_the_whole_validation_part(examples, recipe):
    parts = partition(examples, recipe.changed("split", validation_site="south"))
    south = [row for row, site in enumerate(parts.sites) if site == "South"]
    assert parts.rows("validation") == south
    with pytest.raises(InputError, match="site 'east'; the sites are 'South', 'north'"):
        partition(examples, recipe.changed("split", validation_site="east"))


def test_sound_data_gets_no_warning(shapes, recipe):
    assert warnings(read_examples(shapes), recipe) == []


def test_a_class_from_one_site_is_named(examples, recipe):
    (warning,) = warnings(examples, recipe)
    assert "'ring' comes from one site only, 'north'" in warning


def test_a_recompressed_copy_in_a_held_out_split_is_named(shapes, recipe, tmp_path):
    examples = read_examples(shapes)
    original = examples[partition(examples, recipe).rows("train")[0]]
    Image.open(original.path).save(tmp_path / "copy.jpg", quality=90)
    copy = replace(original, path=tmp_path / "copy.jpg", group="another", split="test")
    (warning,) = warnings([*examples, copy], recipe)
    assert warning.startswith("The split 'test' has copies or near copies of training images, 1 ")
    assert f"{copy.path} and {original.path}" in warning
