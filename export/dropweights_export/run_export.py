"""From an ensemble to a calibrated release: one path for training runs and users' own networks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.certification import (
    calibrate,
    check_target,
    held_out_result,
    keep_certified,
)
from dropweights.calibration.collection import Observed, file_hash, observe
from dropweights.datasets.examples import Example, read_examples
from dropweights.datasets.splits import group_indices
from dropweights.errors import InputError, ReleaseError
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.inputs import prepare
from dropweights.release.binding import Graphs, bind
from dropweights.release.manifest import Certificate, Manifest, Precision
from dropweights.release.masks import draw_masks
from dropweights.release.store import Release, Seen
from dropweights.release.writer import write_release
from dropweights.tasks.tiling import as_tile
from dropweights.uncertainty.novelty_fitting import fit_novelty
from dropweights.validation import validating
from dropweights_export.graph.torch_export import explicit_graph
from dropweights_export.graph.verification import TOLERANCE, TOLERANCES, verify, verify_precision
from dropweights_export.nn.layers import describe_masks
from dropweights_export.quantization.precision import to_fp16, to_int8
from dropweights_export.recipes.schema import Recipe
from dropweights_export.training.partition import is_held_out
from dropweights_export.training.run import Part, Run, best_ensemble, read_run

VERIFIED_IMAGES = 5
SCALING_IMAGES = 256
"""The training images that set the scales of int8."""
BATCH = 8


@dataclass(frozen=True)
class Images:
    """Labelled images, each in one of the `parts`, and splits that are only `reported` on.

    The novelty check is fitted on the `familiar` parts, and may flag the share `unfamiliar`.
    """

    examples: Sequence[Example]
    parts: Sequence[Part]
    familiar: tuple[Part, ...]
    unfamiliar: float
    reported: Mapping[str, Sequence[Example]] = field(default_factory=dict)

    def of(self, part: Part) -> list[Example]:
        return [it for it, its in zip(self.examples, self.parts, strict=True) if its == part]


def export(
    folder: Path,
    repository: Path,
    *,
    data: Path | None = None,
    name: str | None = None,
    notes: str = "",
    demonstration: bool = False,
    precision: Precision = "fp32",
) -> Release:
    """Write the run's best epoch as its model's next version. `data` is for data that has moved."""
    run = read_run(folder)
    recipe, data = run.recipe, data or run.data
    check_target(recipe.referral, run.classes, recipe.task)
    ensemble = best_ensemble(folder, run)
    notes = recipe.card_notes(notes)
    draft = draft_manifest(
        run, ensemble, precision, name=name or recipe.name, notes=notes, demonstration=demonstration
    )
    examples = read_examples(data, task=recipe.task)
    images = Images(
        _find_again(run, examples, data),
        [image.part for image in run.images],
        ("train", "validation"),
        recipe.serving.unfamiliar,
        _held_out(examples, run),
    )
    return release_ensemble(ensemble, draft, images, repository)


def release_ensemble(
    ensemble: nn.Module, draft: Manifest, images: Images, repository: Path
) -> Release:
    """Trace, verify, calibrate and write. `ensemble` maps pixels to its `members`' logits."""
    graphs = _bound(ensemble, draft.preprocessing, draft.passes, draft.mask_seed)
    verify(ensemble, graphs, next(_batches(_spread(images.examples, VERIFIED_IMAGES), draft)))
    if draft.precision != "fp32":
        graphs = _lower(graphs, draft, images)
    backend = EmbeddedBackend(graphs.bound)
    observed = observe(backend.run, draft, images.examples).whole()

    def part(*names: Part) -> Observed:
        return observed.take(np.flatnonzero(np.isin(images.parts, names)))

    fitted = part(*images.familiar)
    novelty = fit_novelty(fitted["features"], group_indices(fitted.examples), images.unfamiliar)
    manifest = calibrate(draft, novelty, part("validation"), part("calibration"))
    keep_certified(manifest, repository, "export this one under another name or to another folder")

    results = []
    for split, rows in images.reported.items():
        outcome = observe(backend.run, manifest, rows).whole()
        unseen = outcome.take(np.flatnonzero(~outcome.among(observed["hashes"])))
        if unseen.examples:
            results.append(held_out_result(manifest, novelty, unseen, split))
    manifest = manifest.model_copy(update={"held_out": tuple(results)})
    others = observed["hashes"][~np.isin(images.parts, images.familiar)]
    seen = Seen(np.unique(fitted["hashes"]), np.unique(others))
    return write_release(repository, manifest, graphs, backend, novelty, seen)


def draft_manifest(
    run: Run, ensemble: nn.Module, precision: Precision = "fp32", **choices: Any
) -> Manifest:
    """The manifest before calibration. `choices` replace its fields."""
    recipe = run.recipe
    request = Certificate(
        target=recipe.referral,
        calibration_set=f"the calibration part of the {recipe.name} training data",
        grouped=run.grouped,
        seed=recipe.split.seed,
    )
    fields = {
        "name": recipe.name,
        "task": recipe.task,
        "classes": run.classes,
        "segmenting": recipe.segmenting,
        "modalities": recipe.serving.modalities,
        "preprocessing": recipe.input,
        "passes": recipe.serving.passes,
        "mask_seed": recipe.training.seed,
        "certificate": request,
    }
    return describe_ensemble(ensemble, precision, **fields | choices)


def describe_ensemble(ensemble: nn.Module, precision: Precision, **fields: Any) -> Manifest:
    """A manifest with these `fields`, and those that follow from the ensemble and precision."""
    derived = {
        "version": 1,
        "members": len(list(ensemble.get_submodule("members").children())),
        "masked_layers": describe_masks(ensemble),
        "precision": precision,
        "tolerance": TOLERANCES.get(precision, TOLERANCE),
    }
    with validating("the release"):
        return Manifest.model_validate(derived | fields)


def build_graphs(ensemble: nn.Module, recipe: Recipe) -> Graphs:
    """Trace the ensemble, draw its masks and bind them."""
    return _bound(ensemble, recipe.input, recipe.serving.passes, recipe.training.seed)


def _bound(ensemble: nn.Module, preprocessing: Preprocessing, passes: int, seed: int) -> Graphs:
    masks = draw_masks(describe_masks(ensemble), passes, seed)
    return bind(explicit_graph(ensemble, preprocessing).SerializeToString(), masks)


def _lower(graphs: Graphs, draft: Manifest, images: Images) -> Graphs:
    """The same graphs in a lower precision. No calibration or held-out image has a say in them."""
    exact = EmbeddedBackend(graphs.bound)

    @lru_cache(maxsize=1)
    def refusal(explicit: bytes) -> str | None:
        lowered = EmbeddedBackend(bind(explicit, graphs.masks).bound)
        validation = _batches(images.of("validation"), draft)
        try:
            verify_precision(draft.precision, lowered, exact, validation)
        except ReleaseError as error:
            return str(error)
        return None

    if draft.precision == "fp16":
        explicit = to_fp16(graphs.explicit)
    else:
        chosen = _spread(images.of("train") or images.of("validation"), SCALING_IMAGES)
        scaling = _batches(chosen, draft)
        explicit = to_int8(
            graphs.explicit, graphs.masks, scaling, acceptable=lambda it: not refusal(it)
        )
    if cause := refusal(explicit):
        raise ReleaseError(cause)
    return bind(explicit, graphs.masks)


def _spread(examples: Sequence[Example], count: int) -> list[Example]:
    """At most `count`, from end to end, since data sets often come sorted by class."""
    rows = np.linspace(0, len(examples) - 1, min(count, len(examples)), dtype=int)
    return [examples[row] for row in rows]


def _batches(examples: Sequence[Example], draft: Manifest) -> Iterator[Pixels]:
    rule = draft.preprocessing
    for start in range(0, len(examples), BATCH):
        inputs = [prepare(it.path, rule) for it in examples[start : start + BATCH]]
        yield np.array([as_tile(item.pixels, rule.size) for item in inputs])


def _find_again(run: Run, examples: Sequence[Example], data: Path) -> list[Example]:
    """The run's images, found by their content, with the labels and groups that the run had."""
    files = {file_hash(example.path): example for example in examples}
    if lost := sum(image.file not in files for image in run.images):
        raise InputError(
            f"{lost} of the run's {len(run.images)} images are no longer in {data}; "
            "restore them, or pass --data if they have moved"
        )
    return [
        replace(files[image.file], label=run.classes[image.label], group=str(image.group))
        for image in run.images
    ]


def _held_out(examples: Sequence[Example], run: Run) -> dict[str, list[Example]]:
    splits = defaultdict(list)
    for example in examples:
        if is_held_out(example) and (example.mask or example.label in run.classes):
            splits[str(example.split)].append(example)
    return splits
