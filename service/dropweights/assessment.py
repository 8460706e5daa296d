"""From a backend's outputs to labels and decisions. Serving and calibration share this rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dropweights.prediction import (
    MEASURES,
    Guarantee,
    Prediction,
    Reason,
    Segmentation,
    Uncertainty,
)
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiled_inference import Segmented
from dropweights.uncertainty.measures import Floats, Measures, measure, softmax


@dataclass(frozen=True)
class Assessment:
    """What a model makes of a batch. `scores` are what the threshold applies to.

    Classification has `samples`, [images, members, passes, classes]; segmentation has its masks.
    """

    measures: Measures
    predicted: NDArray[np.int64]
    scores: Floats
    samples: Floats | None = None
    segmentations: Sequence[Segmentation] = ()


@dataclass(frozen=True)
class Referrals:
    """An image with no `reasons` is accepted.

    `ranking` is its score, or infinite if it is referred whatever the threshold.
    """

    novelty: Floats
    ranking: Floats
    reasons: list[list[Reason]]

    @property
    def accepted(self) -> NDArray[np.bool_]:
        return np.array([not reasons for reasons in self.reasons], dtype=np.bool_)


def assess_logits(manifest: Manifest, logits: NDArray[np.float32]) -> Assessment:
    """Apply a classifier's temperature, costs and ranking measure."""
    target = manifest.certificate.target
    samples = softmax(logits, manifest.temperature)
    measures = measure(samples)
    costs = [target.costs.get(name, 1.0) for name in manifest.classes]
    predicted = (measures.probabilities * costs).argmax(axis=-1)
    return Assessment(measures, predicted, measures[target.measure], samples)


def assess_segmented(segmented: Segmented) -> Assessment:
    """The label is the foreground class that covers most, or the background if there is none."""
    foreground, result = segmented.areas[1:], segmented.segmentation
    label = 1 + foreground.argmax() if foreground.any() else 0
    return Assessment(segmented.means, np.array([label]), np.array([result.score]), None, [result])


def refer(
    manifest: Manifest, scores: Floats, novelty: Floats, modalities: Sequence[str | None]
) -> Referrals:
    """Apply a release's checks and its threshold."""
    threshold, finite = manifest.certificate.threshold, np.isfinite(scores + novelty)
    ranking, all_reasons = scores.copy(), []
    for index, modality in enumerate(modalities):
        reasons: list[Reason] = []
        if not finite[index]:
            reasons.append("non_finite")
        if modality and manifest.modalities and modality not in manifest.modalities:
            reasons.append("wrong_modality")
        if novelty[index] > 1:
            reasons.append("unfamiliar_image")
        if reasons:
            ranking[index] = np.inf
        if threshold is None:
            reasons.append("not_certified")
        elif scores[index] > threshold:
            reasons.append("uncertain")
        all_reasons.append(reasons)
    return Referrals(novelty, ranking, all_reasons)


def guarantee(manifest: Manifest) -> Guarantee:
    """The part of the certificate that every answer states."""
    certificate = manifest.certificate
    return Guarantee(
        certified=certificate.threshold is not None,
        alpha=certificate.target.alpha,
        delta=certificate.target.delta,
        cases=certificate.cases,
        calibration_set=certificate.calibration_set,
        demonstration=manifest.demonstration,
        dice_floor=manifest.segmenting.dice_floor if manifest.segmenting else 0,
    )


def predictions(
    manifest: Manifest, assessment: Assessment, referrals: Referrals, samples: Sequence[bool]
) -> list[Prediction]:
    """One answer per image; `samples` says which of them carry their passes."""
    measures, classes, stated = assessment.measures, manifest.classes, guarantee(manifest)
    scores = np.array([getattr(measures, name) for name in MEASURES]).T.tolist()
    passes, segmentations = assessment.samples, assessment.segmentations

    def by_class(values: Floats) -> list[dict[str, float]]:
        return [dict(zip(classes, row, strict=True)) for row in values.tolist()]

    means = by_class(measures.probabilities)
    deviations = by_class(measures.standard_deviation)
    errors = by_class(measures.standard_error)
    return [
        Prediction(
            model=manifest.name,
            version=manifest.version,
            label=classes[assessment.predicted[index]],
            probabilities=means[index],
            uncertainty=Uncertainty(*scores[index]),
            decision="refer" if reasons else "accept",
            reasons=reasons,
            novelty=float(referrals.novelty[index]),
            standard_deviation=deviations[index],
            standard_error=errors[index],
            certificate=stated,
            task=manifest.task,
            samples=passes[index].tolist() if passes is not None and samples[index] else None,
            segmentation=segmentations[index] if segmentations else None,
        )
        for index, reasons in enumerate(referrals.reasons)
    ]
