"""From what a graph gave for a batch to the predictions that callers get."""

from collections.abc import Sequence

from dropweights.imaging.header import Header
from dropweights.policy.decision import Policy
from dropweights.prediction import Prediction
from dropweights.tasks.base import Inference
from dropweights.uncertainty.measures import Floats


def predictions(
    policy: Policy,
    release: str,
    inference: Inference,
    headers: Sequence[Header | None],
    samples: Sequence[bool],
) -> list[Prediction]:
    """`release` is the release's hash, and `samples` says which answers carry their passes."""
    manifest = policy.manifest
    decisions = policy.decide(inference.arrays, headers)
    assessment, masks = decisions.assessment, inference.segmentations
    measures, passes = assessment.measures, assessment.samples

    def by_class(values: Floats) -> list[dict[str, float]]:
        return [dict(zip(manifest.classes, row, strict=True)) for row in values.tolist()]

    means = by_class(measures.probabilities)
    deviations = by_class(measures.standard_deviation)
    errors = by_class(measures.standard_error)
    scores, novelty = assessment.scores.max(axis=1).tolist(), decisions.novelty.tolist()
    described = policy.task.describe(assessment, decisions.by_question)
    return [
        Prediction(
            model=manifest.name,
            version=manifest.version,
            release=release,
            task=manifest.task.kind,
            probabilities=means[index],
            standard_deviation=deviations[index],
            standard_error=errors[index],
            score=scores[index],
            novelty=novelty[index],
            decision="refer" if reasons else "accept",
            reasons=reasons,
            failed_rule=decisions.failed_rules[index],
            certificate=policy.summary,
            samples=passes[index].tolist() if passes is not None and samples[index] else None,
            segmentation=masks[index] if masks else None,
            **own,
        )
        for index, (reasons, own) in enumerate(zip(decisions.reasons, described, strict=True))
    ]
