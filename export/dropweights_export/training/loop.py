"""Training an ensemble, with a checkpoint after every epoch."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.tasks.registry import check_target
from dropweights_export.nn.backbones import Standardise
from dropweights_export.nn.networks import Ensemble, build_ensemble
from dropweights_export.recipes.schema import Augmentation, Recipe
from dropweights_export.training.augmentation import augment
from dropweights_export.training.checkpoints import load_checkpoint, save_checkpoint, stored_run
from dropweights_export.training.data_checks import check_labels, data_warnings
from dropweights_export.training.devices import mixed_precision, training_device
from dropweights_export.training.feature_cache import cached
from dropweights_export.training.fine_tuning import inherit_weights
from dropweights_export.training.objectives import Objective
from dropweights_export.training.optimisers import Optimiser
from dropweights_export.training.partition import Partition, partition
from dropweights_export.training.run import CHECKPOINT, Epoch, Run, read_run
from dropweights_export.training.sampling import Labelled, draw, epoch_order, site_weights

OnProgress = Callable[[Run, float], None]
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def train(
    recipe: Recipe,
    data: Path,
    examples: Sequence[Example],
    folder: Path,
    on_progress: OnProgress = lambda run, epochs: None,
    *,
    on_warning: Callable[[str], None] = lambda text: None,
    parent: Path | None = None,
    device: str = "auto",
) -> Run:
    """Train on the `examples` of `data`, or go on with the same run if `folder` holds it.

    `parent` is a run whose weights to start from. A resumed run ends with the weights that an
    unbroken one would have had.
    """
    with training_device(device) as chosen:
        stored = stored_run(folder, recipe, parent)
        if stored:
            run, parts = _resumed_run(stored, data, examples, folder)
        else:
            run, parts = _new_run(recipe, data, examples, parent)
        on_progress(run, len(run.history))
        for warning in data_warnings(parts, examples, run.recipe):
            on_warning(warning)
        return _fit(run, parts, folder, chosen, on_progress)


def _new_run(
    recipe: Recipe, data: Path, examples: Sequence[Example], parent: Path | None
) -> tuple[Run, Partition]:
    check_labels(examples)
    inherited = read_run(parent).fitted_hashes if parent else ()
    parts = partition(examples, recipe, inherited)
    # Export would refuse it too, but only after the training.
    check_target(recipe.task, recipe.target(parts.objective.classes), parts.objective.classes)
    run = Run(
        recipe=recipe,
        data=data.resolve(),
        classes=parts.objective.classes,
        grouped=parts.grouped,
        parent=parent and parent.resolve(),
        images=parts.images,
        inherited=inherited,
    )
    return run, parts


def _resumed_run(
    stored: Run, data: Path, examples: Sequence[Example], folder: Path
) -> tuple[Run, Partition]:
    parts = partition(examples, stored.recipe, stored.inherited)
    before, now = (
        [image.model_dump(exclude={"pixels"}) for image in it.images] for it in (stored, parts)
    )
    if (stored.classes, before) != (parts.objective.classes, now):
        raise InputError(f"{folder} holds a run with other data; choose a new --out")
    return stored.model_copy(update={"data": data.resolve(), "images": parts.images}), parts


def _fit(
    run: Run, parts: Partition, folder: Path, device: torch.device, on_progress: OnProgress
) -> Run:
    recipe, settings = run.recipe, run.recipe.training
    weights = site_weights(parts, settings.site_balance, settings.group_balance)
    if len(weights) < 2:
        raise InputError("training needs at least 2 images once the other parts are set aside")
    batches = max(1, len(weights) // settings.batch_size)
    torch.manual_seed(recipe.split.seed)
    validation = draw(parts, "validation", device)
    ensemble = _starting_ensemble(run, parts, folder, device)
    optimiser = Optimiser(ensemble, settings, batches * settings.epochs)
    run = run.model_copy(update={"history": load_checkpoint(run, folder, ensemble, optimiser)})
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder)

    if len(run.history) < settings.epochs:
        network, features, validation = cached(ensemble, parts, validation)
    for epoch in range(len(run.history), settings.epochs):
        # Seeding each epoch afresh is what makes resuming exact.
        torch.manual_seed(int(np.random.SeedSequence([settings.seed, epoch]).generate_state(1)[0]))
        inputs, truth = features or draw(parts, "train", device)
        network.train()
        losses, past = [], [it.validation_loss for it in run.history]
        for step, rows in enumerate(epoch_order(weights).tensor_split(batches)):
            loss = training_loss(network, (inputs[rows], truth[rows]), parts.objective)
            ensemble.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step(epoch * batches + step, past)
            losses.append(loss.detach())
            on_progress(run, epoch + step / batches)
        result = _validate(network, validation, parts.objective, float(torch.stack(losses).mean()))
        run = run.model_copy(update={"history": (*run.history, result)})
        save_checkpoint(run, folder, ensemble, optimiser)
    on_progress(run, settings.epochs)
    return run


def _starting_ensemble(run: Run, parts: Partition, folder: Path, device: torch.device) -> Ensemble:
    """A checkpoint holds every weight, so only a run without one reads its parent or the hub."""
    recipe, new = run.recipe, not (run.history or (folder / CHECKPOINT).exists())
    torch.manual_seed(recipe.training.seed)
    ensemble = build_ensemble(recipe, len(run.classes), pretrained=new and not run.parent)
    if new and run.parent:
        inherit_weights(ensemble, run, run.parent)
    elif new and recipe.backbone and recipe.backbone.standardise == "data":
        pixels = draw(parts, "train", torch.device("cpu"))[0]
        next(it for it in ensemble.modules() if isinstance(it, Standardise)).fit(pixels)
    layout = _CHANNELS_LAST[2 + recipe.input.axes]
    ensemble.to(device, memory_format=layout)  # type: ignore[call-overload]
    return ensemble


def training_loss(network: nn.Module, batch: Labelled, objective: Objective) -> Tensor:
    inputs, targets, recipe = batch[0], objective.targets(batch[1]), objective.recipe
    if not recipe.backbone or recipe.augmentation != Augmentation():  # Else they may be features.
        scaled = recipe.input.intensity is not None
        inputs, targets = augment(inputs, targets, recipe.augmentation, scaled=scaled)
    if layout := _CHANNELS_LAST.get(inputs.ndim):
        inputs = inputs.contiguous(memory_format=layout)
    with mixed_precision(inputs.device):
        logits = network(inputs)
    return objective.loss(logits.float().contiguous(), targets)


@torch.no_grad()
def _validate(
    network: nn.Module, validation: Labelled, objective: Objective, training_loss: float
) -> Epoch:
    network.eval()
    loss, correct, count = 0.0, 0, 0
    size = 1 if objective.recipe.input.axes == 3 else 16
    for inputs, truth in zip(*(torch.split(it, size) for it in validation), strict=True):
        losses, right = objective.judge(network(inputs), truth)
        loss += float(losses.sum())
        correct += int(right.sum())
        count += right.numel()
    if not math.isfinite(training_loss + loss):
        raise InputError("training diverged; lower the recipe's training.learning_rate")
    return Epoch(
        training_loss=training_loss,
        validation_loss=loss / max(count, 1),
        validation_accuracy=correct / max(count, 1),
    )
