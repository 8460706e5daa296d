"""Training an ensemble, with a checkpoint after every epoch."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import nn

from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.tasks.registry import check_target
from dropweights_export.nn.backbones import Standardise
from dropweights_export.nn.networks import Ensemble, build_ensemble
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.feature_cache import cached
from dropweights_export.training.losses import class_weights, training_loss, validate
from dropweights_export.training.optimisers import Optimiser
from dropweights_export.training.partition import check_labels, partition
from dropweights_export.training.run import (
    BEST,
    CHECKPOINT,
    RECORD,
    Epoch,
    Run,
    read_run,
    replacing,
)
from dropweights_export.training.sampling import draw


def train(
    recipe: Recipe,
    data: Path,
    examples: Sequence[Example],
    folder: Path,
    on_progress: Callable[[Run, float], None] = lambda run, epochs: None,
) -> Run:
    """Train on the `examples` of `data`, or go on with the same run if `folder` holds it.

    A resumed run ends with the weights that an unbroken one would have had.
    """
    stored = _stored(folder, recipe)
    if not stored:
        check_labels(examples)
    parts = partition(examples, recipe)
    run = Run(
        recipe=recipe,
        data=data.resolve(),
        classes=parts.classes,
        grouped=parts.grouped,
        images=parts.images,
    )
    if not stored:  # Export would refuse it too, but only after the training.
        check_target(recipe.task, recipe.referral, run.classes)
    elif (stored.classes, stored.images) != (run.classes, run.images):
        raise InputError(f"{folder} holds a run with other data; choose a new --out")
    settings = recipe.training
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    weights = class_weights(recipe, parts.classes).to(device)
    torch.manual_seed(recipe.split.seed)
    validation = draw(parts, "validation", recipe, device)
    # Crops are drawn anew for each epoch.
    whole = None if recipe.segmentation else draw(parts, "train", recipe, device)
    count = sum(image.part == "train" for image in run.images)
    count *= recipe.segmentation.crops if recipe.segmentation else 1
    if count < 2:
        raise InputError("training needs at least 2 images once the other parts are set aside")
    batches = max(1, count // settings.batch_size)

    torch.manual_seed(settings.seed)
    # A checkpoint holds the backbone too, so only a new run fetches it.
    ensemble = build_ensemble(recipe, len(weights), pretrained=not (folder / CHECKPOINT).exists())
    ensemble.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if whole and recipe.backbone and recipe.backbone.standardise == "data":
        next(it for it in ensemble.modules() if isinstance(it, Standardise)).fit(whole[0])
    optimiser = Optimiser(ensemble, settings, batches * settings.epochs)
    if stored:
        run = run.model_copy(update={"history": _resume(stored, folder, ensemble, optimiser)})
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder)
    if len(run.history) == settings.epochs:
        on_progress(run, settings.epochs)
        return run
    network: nn.Module = ensemble
    if whole:
        network, whole, validation = cached(ensemble, recipe, whole, validation)

    for epoch in range(len(run.history), settings.epochs):
        # Seeding each epoch afresh is what makes resuming exact.
        torch.manual_seed(int(np.random.SeedSequence([settings.seed, epoch]).generate_state(1)[0]))
        training = whole or draw(parts, "train", recipe, device)
        network.train()
        losses, past = [], [it.validation_loss for it in run.history]
        for step, rows in enumerate(torch.randperm(count).tensor_split(batches)):
            loss = training_loss(network, (training[0][rows], training[1][rows]), weights, recipe)
            ensemble.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step(epoch * batches + step, past)
            losses.append(loss.detach())
            on_progress(run, epoch + step / batches)
        result = validate(network, validation, float(torch.stack(losses).mean()))
        run = run.model_copy(update={"history": (*run.history, result)})
        _checkpoint(run, folder, ensemble, optimiser)
    on_progress(run, settings.epochs)
    return run


def _checkpoint(run: Run, folder: Path, ensemble: Ensemble, optimiser: Optimiser) -> None:
    weights = {name: value.contiguous() for name, value in ensemble.state_dict().items()}
    if run.best_epoch == len(run.history) - 1:
        with replacing(folder / BEST) as draft:
            draft.write_bytes(save(weights))
    history = [epoch.model_dump() for epoch in run.history]
    with replacing(folder / CHECKPOINT) as draft:
        torch.save({"weights": weights, "optimiser": optimiser.state(), "history": history}, draft)
    run.save(folder)


def _stored(folder: Path, recipe: Recipe) -> Run | None:
    """The run to go on with, if any. Anything else in `folder` is never overwritten."""
    if not (folder / RECORD).exists():
        if folder.is_file() or any(folder.glob("*")):
            raise InputError(f"{folder} is not empty and is not a training run; choose a new --out")
        return None
    stored = read_run(folder)
    if changes := ", ".join(_differences(stored.recipe.model_dump(), recipe.model_dump())):
        raise InputError(
            f"{folder} holds a run with another recipe, where {changes}; "
            "resume it with that, or choose a new --out"
        )
    return stored


def _differences(stored: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    """The stored value of each key that differs."""
    for key in stored | given:
        old, new = stored.get(key), given.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (f"{key}.{it}" for it in _differences(old, new))
        elif old != new:
            yield f"{key} is {'not set' if old is None else old}"


def _resume(
    stored: Run, folder: Path, ensemble: Ensemble, optimiser: Optimiser
) -> tuple[Epoch, ...]:
    """Load an unfinished run's last checkpoint, if it has one, and return the epochs so far."""
    finished = len(stored.history) == stored.recipe.training.epochs
    if finished or not (stored.history or (folder / CHECKPOINT).exists()):
        return stored.history
    try:
        state = torch.load(folder / CHECKPOINT, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        raise InputError(
            f"{folder / CHECKPOINT} is missing or damaged; choose a new --out"
        ) from None
    ensemble.load_state_dict(state["weights"])
    optimiser.restore(state["optimiser"])
    return tuple(Epoch(**epoch) for epoch in state["history"])
