"""Several findings per image. Each is a two-class problem, from a sigmoid of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dropweights.datasets.examples import Example, finding_matrix
from dropweights.errors import InputError
from dropweights.inputs import ModelInput
from dropweights.prediction import NO_FINDING, Finding, Reason, Uncertainty
from dropweights.release.manifest import RollUp, Target
from dropweights.tasks.base import Arrays, Assessment, Inference, Outcomes, Task, measure_rows
from dropweights.tasks.roll_up import SLICE_COUNTS, roll_up_findings
from dropweights.uncertainty.measures import PER_CLASS, Flags, Floats, measure, softmax
from dropweights.uncertainty.temperature import fit_temperature


class MultiLabelTask(Task):
    """Its `truth` is a `finding_matrix`, and each of its measures is [images, findings]."""

    @property
    def findings(self) -> Sequence[str | None]:
        return self.manifest.classes

    @classmethod
    def check_target(cls, target: Target, classes: Sequence[str]) -> None:
        super().check_target(target, classes)
        if joined := [name for name in classes if "|" in name]:
            raise InputError(f"the finding {joined[0]!r} holds the separator |; rename it")

    def assess(self, arrays: Arrays) -> Assessment:
        classes, certificate = self.manifest.classes, self.manifest.certificate
        samples = softmax(_two_class(arrays["logits"]), self.manifest.temperature)
        both = measure(samples)
        measures = replace(both, **{name: getattr(both, name)[..., 1] for name in PER_CLASS})
        p, points = measures.probabilities, certificate.operating_points
        likeliest = p * [certificate.target.costs.get(name, 1.0) for name in classes] > 1 - p
        present = likeliest.copy()
        for name, point in points.items():
            present[:, classes.index(name)] = p[:, classes.index(name)] >= point.threshold
        return Assessment(
            measures,
            present.astype(np.int64),
            measures[certificate.target.measure],
            present != likeliest,
            np.moveaxis(samples[..., 1], 1, -1),
        )

    def describe(
        self, assessment: Assessment, reasons: Sequence[Sequence[list[Reason]]]
    ) -> Iterator[dict[str, Any]]:
        measures, labels = assessment.measures, assessment.labels.tolist()
        columns = measures.probabilities.tolist(), labels, measure_rows(measures), reasons
        for image in zip(*columns, strict=True):
            findings = {
                name: Finding(p, bool(label), Uncertainty(*row), "refer" if why else "accept", why)
                for name, p, label, row, why in zip(self.manifest.classes, *image, strict=True)
            }
            yield {
                "label": "|".join(k for k, it in findings.items() if it.present) or NO_FINDING,
                "uncertainty": Uncertainty(*np.max(image[2], axis=0).tolist()),
                "findings": findings,
            }

    def labelled(self, examples: Sequence[Example]) -> dict[str, Flags]:
        truth = finding_matrix(examples, self.manifest.classes, strict=True)
        return {name: truth[:, index] == 1 for index, name in enumerate(self.manifest.classes)}

    def truth(
        self, examples: Sequence[Example], inputs: Sequence[ModelInput], inference: Inference
    ) -> Arrays:
        return {"truth": finding_matrix(examples, self.manifest.classes)}

    def outcomes(self, arrays: Arrays, assessment: Assessment) -> list[Outcomes]:
        columns = arrays["truth"].T, assessment.labels.T, assessment.measures.probabilities.T
        return [
            Outcomes(
                known=truth >= 0,
                wrong=(labels != truth) & (truth >= 0),
                present={name: truth == 1},
                gives={name: labels == 1},
                probabilities={name: p},
            )
            for name, truth, labels, p in zip(self.manifest.classes, *columns, strict=True)
        ]

    def roll_ups(self) -> list[RollUp]:
        return [RollUp(slices=count) for count in SLICE_COUNTS]

    def roll_up(self, logits: Floats, rule: RollUp) -> Floats:
        return roll_up_findings(logits, rule.slices)

    def temperature(self, arrays: Arrays) -> float:
        known = arrays["truth"] >= 0
        logits, truth = _two_class(arrays["logits"])[known], arrays["truth"][known]
        return fit_temperature(logits, truth, self.manifest.temperature)


def _two_class(logits: Floats) -> Floats:
    """[images, members, passes, findings] to [images, findings, members, passes, 2]."""
    present = np.moveaxis(logits, -1, 1)
    return np.stack([np.zeros_like(present), present], axis=-1)
