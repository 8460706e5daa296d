import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from dropweights import Predictor
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from dropweights_export.recipes.schema import Augmentation, load_recipe
from dropweights_export.run_export import export
from dropweights_export.training.augmentation import augment
from dropweights_export.training.data_checks import check_labels
from dropweights_export.training.loop import train
from dropweights_export.training.partition import partition
from dropweights_export.training.run import BEST, CHECKPOINT, read_run
from tests import cells
from tests.serving import cli
from tests.shapes import write_shapes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("few"), {"train": 90, "test": 6})


@pytest.fixture
def recipe(recipe_file):
    return load_recipe(recipe_file).changed("training", epochs=3, batch_size=16)


def interrupt(run, done):
    if done > 1.2:
        raise KeyboardInterrupt


def last_weights(folder):
    return torch.load(folder / CHECKPOINT)["weights"]


def test_it_learns_and_keeps_the_best_epoch(run_folder):
    run = read_run(run_folder)
    best = run.history[run.best_epoch]
    assert best.validation_accuracy > 0.95
    assert best.validation_loss == min(epoch.validation_loss for epoch in run.history)


def test_a_run_holds_no_group_or_file_name(run_folder):
    for path in run_folder.iterdir():
        assert b"patient-" not in path.read_bytes()
        assert b".png" not in path.read_bytes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not repeatable")
def test_a_resumed_segmentation_equals_an_unbroken_one(tmp_path):
    (tmp_path / "recipe.toml").write_text(cells.RECIPE)
    recipe = load_recipe(tmp_path / "recipe.toml").changed("training", epochs=2)
    data = cells.write_cells(tmp_path / "data", {"train": 12})
    examples = read_examples(data, task="segmentation")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, examples, tmp_path / "broken", interrupt)
    resumed = train(recipe, data, examples, tmp_path / "broken")
    assert resumed == train(recipe, data, examples, tmp_path / "whole")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA's kernels are not repeatable")
def test_a_resumed_run_equals_an_unbroken_one_and_another_seed_does_not(data, recipe, tmp_path):
    examples = read_examples(data)
    whole = train(recipe, data, examples, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(recipe, data, examples, tmp_path / "broken", interrupt)
    assert len(read_run(tmp_path / "broken").history) == 1
    assert train(recipe, data, examples, tmp_path / "broken") == whole
    torch.testing.assert_close(
        last_weights(tmp_path / "broken"), last_weights(tmp_path / "whole"), atol=0, rtol=0
    )
    other = train(recipe.changed("training", seed=1), data, examples, tmp_path / "other")
    assert other.history != whole.history
    assert other.images == whole.images


def test_nothing_else_in_the_folder_is_overwritten(data, recipe, run_folder, tmp_path):
    before = load_file(run_folder / BEST)
    with pytest.raises(
        InputError, match=r"another recipe, where training\.epochs is 12, training\.batch_size"
    ):
        train(recipe, data, read_examples(data), run_folder)
    torch.testing.assert_close(load_file(run_folder / BEST), before)
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match="not empty"):
        train(recipe, data, read_examples(data), tmp_path)
    with pytest.raises(InputError, match="not a training run"):
        train(recipe, data, read_examples(data), tmp_path / "thesis.txt")
    with pytest.raises(InputError, match="other data"):
        train(read_run(run_folder).recipe, data, read_examples(data), run_folder)


def test_a_finished_run_takes_new_serving_settings(shapes, recipe_file, run_folder, tmp_path):
    folder, before = shutil.copytree(run_folder, tmp_path / "run"), read_run(run_folder)
    recipe = load_recipe(recipe_file).changed("serving", passes=7)
    train(recipe, shapes, read_examples(shapes), folder)
    assert (read_run(folder).recipe.serving.passes, read_run(folder).history) == (7, before.history)
    assert (folder / BEST).read_bytes() == (run_folder / BEST).read_bytes()


def test_what_would_spoil_the_release_is_refused_before_training(data, recipe, tmp_path):
    examples, folder = read_examples(data), tmp_path / "run"
    with pytest.raises(InputError, match="no class 'star'"):
        train(recipe.changed("referral", costs={"star": 2}), data, examples, folder)
    slipped = [replace(examples[0], label="dics"), *examples[1:]]
    with pytest.raises(InputError, match=r"0000\.png has the label 'dics'.* typo of 'disc'"):
        train(recipe, data, slipped, folder)
    with pytest.raises(InputError, match="no split 'train', only 'dev'"):
        train(recipe, data, [replace(example, split="dev") for example in examples], folder)
    assert not folder.exists()
    check_labels([replace(examples[0], label="rare tumour"), *examples[1:]])


def test_the_command_warns_before_the_first_epoch(data, recipe_file, tmp_path):
    line = ("train", recipe_file, "--data", data, "--out", tmp_path, "--epochs", 1)
    done = cli(*line, "--miss-cap", "Disc=none", "--miss-cap", "square=0.5")
    summary, warning, ring, _, epoch = done.stderr.splitlines()
    assert "'ring' needs at least 11 patients to calibrate, and has 10" in ring
    assert "--miss-cap ring=none" in ring
    assert summary.startswith("Classes: 'disc', 'ring', 'square'. Images:")
    assert "at least 59 patients to calibrate, and there are 30" in warning
    assert epoch.startswith("epoch 1/1")


def test_export_takes_another_target(run_folder, tmp_path):
    cli("export", run_folder, "--to", tmp_path, "--alpha", 0.1, "--miss-cap", "ring=none")
    summary = Predictor("shapes", repository=tmp_path).manifest.summary()
    assert (summary.alpha, list(summary.waived)) == (0.1, ["ring"])


def test_runs_on_the_same_split_export_as_one_ensemble(
    shapes, data, recipe, run_folder, predictor, images, tmp_path
):
    recipe = recipe.changed("training", epochs=1).changed("network", shared_trunk=True)
    train(recipe, shapes, read_examples(shapes), tmp_path / "second")
    joined = Predictor(export(run_folder, tmp_path / "models", others=[tmp_path / "second"]))
    pixels = predictor.prepare(images[0]).pixels[None]
    logits = joined.run(pixels).logits
    assert logits.shape == (1, 4, 5, 3)
    assert logits[:, :2] == pytest.approx(predictor.run(pixels).logits, abs=1e-4)

    train(recipe, data, read_examples(data), tmp_path / "other")
    with pytest.raises(InputError, match="other cannot join"):
        export(run_folder, tmp_path / "models", others=[tmp_path / "other"])


def test_a_device_that_is_absent_or_full_gets_a_plain_error(data, recipe, tmp_path):
    def exhaust(run, done):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    examples = read_examples(data)
    with pytest.raises(InputError, match=r"no device 'cuda:99'.* one of: cpu"):
        train(recipe, data, examples, tmp_path, device="cuda:99")
    with pytest.raises(InputError, match=r"cpu ran out of memory.*training\.batch_size"):
        train(recipe, data, examples, tmp_path, exhaust, device="CPU")


def test_an_uncertified_export_never_outranks_a_certified_one(data, recipe, repository, tmp_path):
    live = shutil.copytree(repository, tmp_path / "live")
    train(recipe.changed("training", epochs=1), data, read_examples(data), tmp_path / "run")
    with pytest.raises(InputError, match="Nothing was written"):
        export(tmp_path / "run", live)
    assert not (live / "shapes" / "2").exists()


def test_parts_keep_groups_whole_and_leave_test_images_out(data, recipe):
    used = [example for example in read_examples(data) if example.split == "train"]
    images = partition(read_examples(data), recipe).images
    pairs = {(example.group, image.part) for example, image in zip(used, images, strict=True)}
    assert len(pairs) == 90
    assert {(image.part, image.label) for image in images} == {
        (part, label) for part in ("train", "validation", "calibration") for label in range(3)
    }


def test_copies_of_an_ungrouped_image_stay_together(data, recipe, tmp_path):
    examples = [replace(example, group=None, split=None) for example in read_examples(data)]
    copies = [
        replace(example, path=shutil.copy(example.path, tmp_path / example.path.name))
        for example in examples
    ]
    found = partition(examples + copies, recipe)
    assert not found.grouped
    assert found.images[: len(examples)] == found.images[len(examples) :]


def test_the_datas_own_validation_split_is_kept(data, recipe):
    examples = [
        replace(e, split="validation") if e.split == "test" else e for e in read_examples(data)
    ]
    parts = [image.part for image in partition(examples, recipe).images]
    assert [part == "validation" for part in parts] == [e.split == "validation" for e in examples]


def test_an_unreadable_image_is_named(data, recipe, tmp_path):
    (tmp_path / "empty.png").touch()
    examples = read_examples(data)
    with pytest.raises(InputError, match=r"empty\.png: the file is empty"):
        partition([*examples, replace(examples[0], path=tmp_path / "empty.png")], recipe)


def test_augmentation_does_only_what_is_asked():
    torch.manual_seed(0)
    pixels = torch.randint(0, 256, (16, 1, 8, 8), dtype=torch.uint8)
    labels = torch.eye(16)
    torch.testing.assert_close(augment(pixels, labels, Augmentation())[0], pixels.float())
    result = augment(pixels, labels, Augmentation(flip=True))[0].round()
    same, flipped = ((result == it).flatten(1).all(1) for it in (pixels, pixels.flip(-1)))
    assert (same ^ flipped).all()
    assert 0 < flipped.sum() < 16
