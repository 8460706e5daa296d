"""A class per pixel. An answer is wrong if its mask overlaps the true one too little."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.errors import ImageTooLargeError, InputError
from dropweights.imaging.volume_rule import voxel_ml
from dropweights.inputs import ModelInput
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Reason, Segmentation, Uncertainty, Volume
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
from dropweights.uncertainty.volume_intervals import conformal_factor, intervals

_MEANS = [field.name for field in fields(Measures)]


class SegmentationTask(Task):
    """It takes one image at a time. Its truth is `areas`, as `overlap_areas` gives them.

    A volume also has, by foreground class and in millilitres, its `found_ml`, its `spread_ml` and
    as its truth `true_ml`.
    """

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
        unused = ("measure", "costs", "sensitivity", "prevalence")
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
        found = segment(run, self.manifest, self.spec.overlap, item, maps, watch)
        score = 1 - found.expected_dice(pooled=self.spec.dice == "pooled")
        foreground = found.areas[1:]
        row = {
            "features": found.features,
            "score": score,
            "label": 1 + foreground.argmax() if foreground.any() else 0,
            **vars(found.means),
        }
        if item.affine is not None:
            # Neighbouring voxels err together, so their deviations add up, not their variances.
            spread = found.means.standard_deviation[1:] * found.mask.size + 1
            voxel = voxel_ml(item.affine)
            row |= {"found_ml": foreground * voxel, "spread_ml": spread * voxel}
        arrays = {name: np.asarray(value)[None] for name, value in row.items()}
        kept = {name: item.to_source(found.maps.pop(name)) for name in list(found.maps)}
        return Inference(
            arrays, [Segmentation(item.to_source(found.mask), kept, score, item.affine)]
        )

    def assess(self, arrays: Arrays) -> Assessment:
        scores, means = arrays["score"][:, None], Measures(*(arrays[name] for name in _MEANS))
        labels, volumes = arrays["label"][:, None], None
        if "found_ml" in arrays:
            known = self.manifest.certificate.volume_factors
            factors = np.array([known.get(name, np.nan) for name in self.manifest.capped_classes])
            volumes = intervals(arrays["found_ml"], arrays["spread_ml"], factors)
        return Assessment(means, labels, scores, np.zeros(scores.shape, np.bool_), volumes=volumes)

    def describe(
        self, assessment: Assessment, reasons: Sequence[Sequence[list[Reason]]]
    ) -> Iterator[dict[str, Any]]:
        for index, row in enumerate(measure_rows(assessment.measures)):
            label = self.manifest.classes[assessment.labels[index, 0]]
            own: dict[str, Any] = {"label": label, "uncertainty": Uncertainty(*row)}
            if assessment.volumes is not None:
                each = zip(self.manifest.capped_classes, assessment.volumes[index], strict=True)
                own["volumes_ml"] = {k: Volume(*it[np.isfinite(it)].tolist()) for k, it in each}
            yield own

    def labelled(self, examples: Sequence[Example]) -> dict[str, Flags]:
        return {}

    def truth(
        self, examples: Sequence[Example], inputs: Sequence[ModelInput], inference: Inference
    ) -> Arrays:
        from dropweights.datasets.label_maps import read_mask  # Serving need not load SciPy.

        (example,), (found,) = examples, inference.segmentations
        return self.compare(found, read_mask(example, found.mask.shape, len(self.manifest.classes)))

    def compare(self, found: Segmentation, true: Floats) -> Arrays:
        """What `truth` gives, from a true mask on the source's grid."""
        areas = overlap_areas(found.mask, true, len(self.manifest.classes))[None]
        if found.affine is None:
            return {"areas": areas}
        return {"areas": areas, "true_ml": areas[:, 0, 1:] * voxel_ml(found.affine)}

    def outcomes(self, arrays: Arrays, assessment: Assessment) -> list[Outcomes]:
        foreground, names = arrays["areas"][..., 1:], self.manifest.capped_classes
        good = dice(foreground) >= self.spec.dice_floor
        covered = {}
        for index, name in enumerate(names):
            if name in self.manifest.certificate.volume_factors and assessment.volumes is not None:
                (_, low, high), true = assessment.volumes[:, index].T, arrays["true_ml"][:, index]
                covered[name] = (low <= true) & (true <= high)
        outcomes = Outcomes(
            known=np.ones(len(good), np.bool_),
            wrong=self.dice(arrays["areas"]) < self.spec.dice_floor,
            present=dict(zip(names, (foreground[:, 0] > 0).T, strict=True)),
            gives=dict(zip(names, good.T, strict=True)),
            covered=covered,
        )
        return [outcomes]

    def volume_factors(self, arrays: Arrays) -> dict[str, float]:
        if "found_ml" not in arrays:
            return {}
        level = self.manifest.certificate.target.set_level
        by_class = (arrays[name].T for name in ("found_ml", "true_ml", "spread_ml"))
        return {
            name: factor
            for name, found, true, spreads in zip(
                self.manifest.capped_classes, *by_class, strict=True
            )
            if (factor := conformal_factor(found, true, spreads, level)) is not None
        }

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
