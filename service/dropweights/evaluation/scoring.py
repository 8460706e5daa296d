"""What a classifier's release answers for labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dropweights.assessment import assess_logits, refer
from dropweights.calibration.collection import observe
from dropweights.datasets.examples import Example
from dropweights.datasets.splits import merge_copies
from dropweights.prediction import Reason
from dropweights.predictor import Predictor
from dropweights.uncertainty.measures import Floats


@dataclass(frozen=True)
class Scored:
    """What a release answers for the readable `examples`; see `Assessment` for the shapes.

    Copies of an image share a group. `seen` marks images that the release was trained, tuned
    or calibrated on.
    """

    examples: list[Example]
    failures: list[tuple[Example, str]]
    truth: NDArray[np.int64]
    samples: Floats
    predicted: NDArray[np.int64]
    reasons: list[list[Reason]]
    accepted: NDArray[np.bool_]
    novelty: Floats
    seen: NDArray[np.bool_]


def score(predictor: Predictor, examples: Sequence[Example]) -> Scored:
    """Answer exactly as the service would."""
    release, manifest = predictor.release, predictor.manifest
    observed = observe(predictor.run, manifest, examples)
    result, seen = assess_logits(manifest, observed["logits"]), release.seen()
    novelty = release.novelty().score(observed["features"])
    referrals = refer(manifest, result.scores, novelty, observed.modalities)
    assert result.samples is not None
    return Scored(
        examples=merge_copies(observed.examples, observed["hashes"][:, 1]),
        failures=observed.failures,
        truth=observed["truth"],
        samples=result.samples,
        predicted=result.predicted,
        reasons=referrals.reasons,
        accepted=referrals.accepted,
        novelty=novelty,
        seen=observed.among(np.concatenate([seen.trained, seen.calibrated])),
    )
