"""Saving a run after each epoch, and taking it up again."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from dropweights.errors import InputError
from dropweights_export.nn.networks import Ensemble
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.optimisers import Optimiser
from dropweights_export.training.run import (
    BEST,
    CHECKPOINT,
    RECORD,
    Epoch,
    Run,
    read_run,
    replacing,
)

_CHANGED_DEFAULTS = (("input", "rule"), ("training", "site_balance"))
"""Where a recipe leaves these out, a stored run goes on with the values that it began with."""
_FOR_EXPORT = {"serving", "referral", "eligibility", "class_codes"}
"""These tables have no say in the weights, so a stored run takes them from the given recipe."""


def save_checkpoint(run: Run, folder: Path, ensemble: Ensemble, optimiser: Optimiser) -> None:
    weights = {name: value.contiguous() for name, value in ensemble.state_dict().items()}
    if run.best_epoch == len(run.history) - 1:
        with replacing(folder / BEST) as draft:
            draft.write_bytes(save(weights))
    history = [epoch.model_dump() for epoch in run.history]
    with replacing(folder / CHECKPOINT) as draft:
        torch.save({"weights": weights, "optimiser": optimiser.state(), "history": history}, draft)
    run.save(folder)


def load_checkpoint(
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


def stored_run(folder: Path, recipe: Recipe, parent: Path | None) -> Run | None:
    """The run to go on with, if any. Anything else in `folder` is never overwritten."""
    if not (folder / RECORD).exists():
        if folder.is_file() or any(folder.glob("*")):
            raise InputError(f"{folder} is not empty and is not a training run; choose a new --out")
        return None
    stored = read_run(folder)
    if parent and parent.resolve() != stored.parent:
        raise InputError(
            f"{folder} holds a run that did not start from {parent}; choose a new --out"
        )
    begun, given = (it.model_dump(exclude=_FOR_EXPORT) for it in (stored.recipe, recipe))
    for section, key in _CHANGED_DEFAULTS:
        if key not in getattr(recipe, section).model_fields_set:
            given[section][key] = begun[section][key]
    if changes := ", ".join(_differences(begun, given)):
        raise InputError(
            f"{folder} holds a run with another recipe, where {changes}; "
            f"resume it by giving {folder / RECORD} as the recipe, or choose a new --out"
        )
    tables = {name: value for name, value in recipe if name in _FOR_EXPORT}
    return stored.model_copy(update={"recipe": stored.recipe.model_copy(update=tables)})


def _differences(stored: dict[str, Any], given: dict[str, Any]) -> Iterator[str]:
    """The stored value of each key that differs."""
    for key in stored | given:
        old, new = stored.get(key), given.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (f"{key}.{it}" for it in _differences(old, new))
        elif old != new:
            yield f"{key} is {'not set' if old is None else old}"
