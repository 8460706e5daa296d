"""From an ensemble to a calibrated release: one path for training runs and users' own networks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dropweights.calibration.build import Images, Role
from dropweights.calibration.collection import source_hash
from dropweights.calibration.new_model import describe, release_graphs
from dropweights.datasets.examples import Example, read_examples
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.binding import Graphs, bind
from dropweights.release.manifest import Certificate, Manifest, Precision, Target
from dropweights.release.masks import draw_masks
from dropweights.release.store import Release, Seen
from dropweights.release.writer import check_may_follow
from dropweights_export.graph.torch_export import explicit_graph
from dropweights_export.graph.verification import verify
from dropweights_export.nn.layers import describe_masks
from dropweights_export.nn.networks import JoinedEnsemble
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.partition import is_held_out
from dropweights_export.training.run import Run, best_ensemble, read_run


def export(
    folder: Path,
    repository: Path,
    *,
    others: Sequence[Path] = (),
    data: Path | None = None,
    name: str | None = None,
    notes: str = "",
    demonstration: bool = False,
    precision: Precision = "fp32",
    target: Target | None = None,
) -> Release:
    """Write the run's best epoch as its model's next version.

    The members of `others`, which are runs on the same data, join the ensemble. `data` is for data
    that has moved, and `target` replaces the recipe's `referral`.
    """
    run = read_run(folder)
    if target:
        run = run.model_copy(update={"recipe": run.recipe.changed("referral", **dict(target))})
    recipe, data = run.recipe, data or run.data
    ensemble = _joined(folder, run, others) if others else best_ensemble(folder, run)
    notes = recipe.card_notes(notes)
    draft = draft_manifest(
        run, ensemble, precision, name=name or recipe.name, notes=notes, demonstration=demonstration
    )
    examples = read_examples(data, task=recipe.task)
    images = Images(
        _find_again(run, examples, data),
        ("train", "validation"),
        recipe.serving.unfamiliar,
        _held_out(examples),
        Seen(np.array(run.inherited, np.uint64), np.zeros(0, np.uint64)),
    )
    return release_ensemble(ensemble, draft, images, repository)


def release_ensemble(
    ensemble: nn.Module, draft: Manifest, images: Images, repository: Path
) -> Release:
    """Trace, verify and build. `ensemble` maps pixels to its `members`' logits."""
    check_may_follow(repository, draft)
    graphs = _bound(ensemble, draft.preprocessing, draft.passes, draft.mask_seed)
    return release_graphs(draft, graphs, images, repository, partial(verify, ensemble))


def draft_manifest(
    run: Run, ensemble: nn.Module, precision: Precision = "fp32", **choices: Any
) -> Manifest:
    """The manifest before calibration. `choices` replace its fields."""
    recipe = run.recipe
    request = Certificate(
        target=recipe.target(run.classes),
        calibration_set=f"the calibration part of the {recipe.name} training data",
        grouped=run.grouped,
        seed=recipe.split.seed,
    )
    fields = {
        "name": recipe.name,
        "task": {"kind": recipe.task, **dict(recipe.segmenting or {})},
        "classes": run.classes,
        "class_codes": recipe.codes(run.classes),
        "eligibility": dict(recipe.eligibility)
        | {"modalities": recipe.eligibility.modalities or recipe.serving.modalities},
        "preprocessing": recipe.input,
        "members": len(list(ensemble.get_submodule("members").children())),
        "masked_layers": describe_masks(ensemble),
        "passes": recipe.serving.passes,
        "mask_seed": recipe.training.seed,
        "certificate": request,
    }
    return describe(precision, **fields | choices)


def build_graphs(ensemble: nn.Module, recipe: Recipe) -> Graphs:
    """Trace the ensemble, draw its masks and bind them."""
    return _bound(ensemble, recipe.input, recipe.serving.passes, recipe.training.seed)


def _bound(ensemble: nn.Module, preprocessing: Preprocessing, passes: int, seed: int) -> Graphs:
    masks = draw_masks(describe_masks(ensemble), passes, seed)
    return bind(explicit_graph(ensemble, preprocessing).SerializeToString(), masks)


def _joined(folder: Path, run: Run, others: Sequence[Path]) -> JoinedEnsemble:
    """Every run must have kept the same images out of training, or they could not certify."""

    def basis(it: Run) -> object:
        recipe = it.recipe
        return recipe.task, recipe.input, recipe.card_notes(""), it.classes, it.images, it.inherited

    ensembles = [best_ensemble(folder, run)]
    for other in others:
        if basis(record := read_run(other)) != basis(run):
            raise InputError(
                f"{other} cannot join {folder}; runs that are exported together need the same "
                "data, split, task, input rule, class weights and parent run"
            )
        ensembles.append(best_ensemble(other, record))
    return JoinedEnsemble(ensembles).eval()


def _find_again(run: Run, examples: Sequence[Example], data: Path) -> dict[Role, list[Example]]:
    """The run's images, found by their content, with the labels and groups that the run had."""
    files = {source_hash(example): example for example in examples}
    if lost := sum(image.file not in files for image in run.images):
        raise InputError(
            f"{lost} of the run's {len(run.images)} images are no longer in {data}; "
            "restore them, or pass --data if they have moved"
        )
    roles = defaultdict[Role, list[Example]](list)
    for image in run.images:
        label, group = run.classes[image.label], str(image.group)
        roles[image.part].append(replace(files[image.file], label=label, group=group))
    return roles


def _held_out(examples: Sequence[Example]) -> dict[str, list[Example]]:
    splits = defaultdict(list)
    for example in filter(is_held_out, examples):
        splits[str(example.split)].append(example)
    return splits
