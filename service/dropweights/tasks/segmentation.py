"""A class per pixel. An answer is wrong if its mask overlaps the true one too little."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.errors import ImageTooLargeError, InputError
from dropweights.inputs import ModelInput
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Reason, Segmentation, Uncertainty
from dropweights.release.manifest import Manifest, SegmentationSpec, Target
from dropweights.tasks.base import (
    Arrays,
    Assessment,
    GraphRunner,
    Inference,
    Outcomes,
    Task,
    measure_rows,
)
from dropweights.tasks.tiled_inference import Watcher, segment
from dropweights.uncertainty.measures import Flags, Floats, Measures

_MEANS = [field.name for field in fields(Measures)]


class SegmentationTask(Task):
    """It takes one image at a time. Its truth is `areas`, as `overlap_areas` gives them."""

    batched = False

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        assert isinstance(manifest.task, SegmentationSpec)
        self.spec = manifest.task

    def check_request(self, maps: Collection[str], samples: bool) -> None:
        if samples:
            raise InputError(f"{self.manifest.name} segments, so it has maps instead of samples")
        if not set(maps) <= set(get_args(MapName)):
            raise InputError(f"maps must be a list from: {', '.join(get_args(MapName))}")

    @classmethod
    def check_target(cls, target: Target, classes: Sequence[str]) -> None:
        unused = ("measure", "costs", "sensitivity", "prevalence", "set_level")
        if given := [key for key in unused if getattr(target, key) != getattr(Target(), key)]:
            raise InputError(
                f"a segmentation is ranked by its expected Dice, and takes no {given[0]}; "
                "leave that setting out"
            )
        super().check_target(target, classes[1:])

    def infer(
        self,
        run: GraphRunner,
        inputs: Sequence[ModelInput],
        maps: Collection[MapName] = (),
        limits: Limits = DEFAULT_LIMITS,
        watch: Watcher | None = None,
    ) -> Inference:
        (item,) = inputs
        self.check_answer_size(math.prod(item.source_shape), maps, limits)
        found = segment(run, self.manifest, self.spec.overlap, item.pixels, maps, watch)
        score = 1 - found.expected_dice(pooled=self.spec.dice == "pooled")
        foreground = found.areas[1:]
        row = {
            "features": found.features,
            "score": score,
            "label": 1 + foreground.argmax() if foreground.any() else 0,
            **vars(found.means),
        }
        arrays = {name: np.asarray(value)[None] for name, value in row.items()}
        planes = {name: item.to_source(values) for name, values in found.maps.items()}
        return Inference(arrays, [Segmentation(item.to_source(found.mask), planes, score)])

    def assess(self, arrays: Arrays) -> Assessment:
        scores, means = arrays["score"][:, None], Measures(*(arrays[name] for name in _MEANS))
        return Assessment(means, arrays["label"][:, None], scores, np.zeros(scores.shape, np.bool_))

    def describe(
        self, assessment: Assessment, reasons: Sequence[Sequence[list[Reason]]]
    ) -> Iterator[dict[str, Any]]:
        for (label,), row in zip(assessment.labels, measure_rows(assessment.measures), strict=True):
            yield {"label": self.manifest.classes[label], "uncertainty": Uncertainty(*row)}

    def labelled(self, examples: Sequence[Example]) -> dict[str, Flags]:
        return {}

    def truth(
        self, examples: Sequence[Example], inputs: Sequence[ModelInput], inference: Inference
    ) -> Arrays:
        from dropweights.datasets.label_maps import read_mask  # Serving need not load SciPy.

        (example,), (found,) = examples, inference.segmentations
        classes = len(self.manifest.classes)
        true = read_mask(example, found.mask.shape, classes)
        return {"areas": overlap_areas(found.mask, true, classes)[None]}

    def outcomes(self, arrays: Arrays, assessment: Assessment) -> list[Outcomes]:
        foreground, names = arrays["areas"][..., 1:], self.manifest.capped_classes
        good = dice(foreground) >= self.spec.dice_floor
        outcomes = Outcomes(
            known=np.ones(len(good), np.bool_),
            wrong=self.dice(arrays["areas"]) < self.spec.dice_floor,
            present=dict(zip(names, (foreground[:, 0] > 0).T, strict=True)),
            gives=dict(zip(names, good.T, strict=True)),
        )
        return [outcomes]

    def dice(self, areas: Floats) -> Floats:
        """What the floor applies to: [images, 3, classes] to [images]."""
        foreground = areas[..., 1:]
        pooled = self.spec.dice == "pooled"
        each = dice(foreground.sum(axis=-1, keepdims=True) if pooled else foreground)
        return np.asarray(each.min(axis=-1))

    def check_answer_size(self, pixels: int, maps: Collection[str], limits: Limits) -> None:
        """Counts a byte per pixel of the mask, and two per value of a map, as they travel."""
        classes = len(self.manifest.classes)
        size = pixels * (1 + 2 * sum(classes if it == "probability" else 1 for it in set(maps)))
        if size > limits.max_answer_bytes:
            raise ImageTooLargeError(
                f"the answer would take {size:,} bytes, above the limit of "
                f"{limits.max_answer_bytes:,}; ask for fewer maps or raise the limit"
            )


def overlap_areas(found: Floats, true: Floats, classes: int) -> Floats:
    """[3, classes]: the pixels of each class that are true, that are found, and that are both."""
    parts = true.ravel(), found.ravel(), true[found == true]
    # `bincount` widens its input to 64 bits, so it is given a megapixel at a time.
    blocks = (np.array_split(part, 1 + part.size // 2**20) for part in parts)
    return np.array([sum(np.bincount(it, minlength=classes) for it in part) for part in blocks])


def dice(areas: Floats) -> Floats:
    """[..., 3, classes] to each class's Dice. A class that is in neither mask has a Dice of 1."""
    true, found, both = np.moveaxis(areas, -2, 0)
    return np.where(true + found > 0, 2 * both / np.maximum(true + found, 1), 1.0)
