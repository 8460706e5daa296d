"""The steps that a network takes before its first certificate, wherever it was trained."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.build import Images, build_release
from dropweights.datasets.examples import Example
from dropweights.errors import InputError, ReleaseError
from dropweights.graph.verification import TOLERANCE
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import prepare
from dropweights.quantization.precision import to_fp16, to_int8
from dropweights.quantization.verification import TOLERANCES, verify_precision
from dropweights.release.binding import Graphs, bind
from dropweights.release.manifest import Manifest, Precision
from dropweights.release.store import Release
from dropweights.tasks.registry import check_target
from dropweights.tasks.tiling import as_tile
from dropweights.validation import validating

VERIFIED_IMAGES = 5
SCALING_IMAGES = 256
"""The training images that set the scales of int8."""
BATCH = 8


def describe(precision: Precision, **fields: Any) -> Manifest:
    """The manifest of a model's first version, before calibration."""
    tolerance = TOLERANCES.get(precision, TOLERANCE)
    with validating("the release"):
        draft = Manifest.model_validate(
            {"version": 1, "precision": precision, "tolerance": tolerance} | fields
        )
    if precision == "int8" and draft.reads_volumes:
        raise InputError(
            "int8 is not supported for a 3D network; choose the precision fp32 or fp16"
        )
    check_target(draft.task.kind, draft.certificate.target, draft.classes)
    return draft


def release_graphs(
    draft: Manifest,
    graphs: Graphs,
    images: Images,
    repository: Path,
    verify: Callable[[Graphs, Pixels], None],
) -> Release:
    """Check fp32 graphs against their source with `verify`, lower their precision, and certify."""
    verify(graphs, next(_batches(_spread(images.of("validation"), VERIFIED_IMAGES), draft)))
    if draft.precision != "fp32":
        graphs = _lower(graphs, draft, images)
    return build_release(draft, graphs, images, repository)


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
        inputs = [prepare(it.source, rule) for it in examples[start : start + BATCH]]
        yield np.array([as_tile(item.pixels, rule.shape) for item in inputs])
