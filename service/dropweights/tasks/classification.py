"""One class per image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dropweights.datasets.examples import Example, class_indices
from dropweights.errors import InputError
from dropweights.inputs import ModelInput
from dropweights.prediction import Reason, Uncertainty
from dropweights.release.manifest import RollUp, Target
from dropweights.tasks.base import Arrays, Assessment, Inference, Outcomes, Task, measure_rows
from dropweights.tasks.roll_up import SLICE_COUNTS, normal_class, roll_up_classes
from dropweights.uncertainty.measures import Flags, Floats, measure, softmax
from dropweights.uncertainty.temperature import fit_temperature


class ClassificationTask(Task):
    """Its `truth` is [images] of class indices, with −1 for a label that the model lacks."""

    has_sets = True

    @classmethod
    def check_target(cls, target: Target, classes: Sequence[str]) -> None:
        super().check_target(target, classes)
        if len(target.sensitivity) > 1:
            raise InputError(
                "an image gets one label, so only one class can be screened for; "
                "give a sensitivity for one class, or train a multi-label model"
            )
        total, every = sum(target.prevalence.values()), len(target.prevalence) == len(classes)
        if not (abs(total - 1) < 1e-6 if every else total < 1):
            raise InputError(
                f"the prevalences add up to {total:g}; those of all classes must add up to 1"
            )

    def assess(self, arrays: Arrays) -> Assessment:
        manifest, certificate = self.manifest, self.manifest.certificate
        samples = softmax(arrays["logits"], manifest.temperature)
        measures = measure(samples)
        costs = [certificate.target.costs.get(name, 1.0) for name in manifest.classes]
        weighted = measures.probabilities * costs
        labels = likeliest = weighted.argmax(axis=-1)
        for name, point in certificate.operating_points.items():
            index = manifest.classes.index(name)
            positive = measures.probabilities[:, index] >= point.threshold
            weighted[:, index] = np.where(positive, np.inf, -np.inf)
            labels = weighted.argmax(axis=-1)
        scores, contested = measures[certificate.target.measure], labels != likeliest
        return Assessment(measures, labels[:, None], scores[:, None], contested[:, None], samples)

    def describe(
        self, assessment: Assessment, reasons: Sequence[Sequence[list[Reason]]]
    ) -> Iterator[dict[str, Any]]:
        classes, floors = self.manifest.classes, self.manifest.certificate.set_thresholds
        measures, labels = assessment.measures, assessment.labels[:, 0].tolist()
        rows = zip(labels, measure_rows(measures), measures.probabilities.tolist(), strict=True)
        for label, measured, probabilities in rows:
            pairs = zip(classes, probabilities, strict=True)
            # A probability that is not a number rules nothing out.
            members = [name for name, p in pairs if not p < floors[name]] if floors else None
            yield {
                "label": classes[label],
                "uncertainty": Uncertainty(*measured),
                "prediction_set": members,
            }

    def labelled(self, examples: Sequence[Example]) -> dict[str, Flags]:
        truth = class_indices(examples, self.manifest.classes)
        return {name: truth == index for index, name in enumerate(self.manifest.classes)}

    def truth(
        self, examples: Sequence[Example], inputs: Sequence[ModelInput], inference: Inference
    ) -> Arrays:
        return {"truth": class_indices(examples, self.manifest.classes, strict=False)}

    def outcomes(self, arrays: Arrays, assessment: Assessment) -> list[Outcomes]:
        truth, labels = arrays["truth"], assessment.labels[:, 0]
        classes, p = list(enumerate(self.manifest.classes)), assessment.measures.probabilities
        outcomes = Outcomes(
            known=np.ones(len(truth), np.bool_),
            wrong=labels != truth,
            present={name: truth == index for index, name in classes},
            gives={name: labels == index for index, name in classes},
            probabilities={name: p[:, index] for index, name in classes},
        )
        return [outcomes]

    def roll_ups(self) -> list[RollUp]:
        """Where no name tells which class is the normal one, it may be none or any."""
        classes = self.manifest.classes
        if named := normal_class(classes):
            return [RollUp(normal=named, slices=count) for count in SLICE_COUNTS]
        return [RollUp(), *(RollUp(normal=it, slices=n) for n in SLICE_COUNTS for it in classes)]

    def roll_up(self, logits: Floats, rule: RollUp) -> Floats:
        normal = None if rule.normal is None else self.manifest.classes.index(rule.normal)
        return roll_up_classes(logits, normal, rule.slices)

    def temperature(self, arrays: Arrays) -> float:
        return fit_temperature(arrays["logits"], arrays["truth"], self.manifest.temperature)
