"""What a segmentation's release answers for images with true masks, reduced as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights.assessment import refer
from dropweights.backends.protocol import Outputs
from dropweights.calibration.collection import (
    Failures,
    Run,
    among,
    content_hashes,
    readable_batches,
    unreadable,
)
from dropweights.datasets.examples import Example
from dropweights.datasets.label_maps import Mask, dice, read_instances
from dropweights.datasets.splits import merge_copies
from dropweights.errors import InputError
from dropweights.evaluation.metrics import BINS, confidence_bins
from dropweights.evaluation.objects import object_precision
from dropweights.evaluation.pixels import PassSample, PixelCounts
from dropweights.imaging.preprocessing import Pixels
from dropweights.prediction import Reason
from dropweights.predictor import Predictor
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiled_inference import segment
from dropweights.uncertainty.measures import Floats, Measures, softmax
from dropweights.uncertainty.risk_control import Flags

_LEAST_PROBABILITY = 2.0**-52


@dataclass(frozen=True)
class ScoredMasks:
    """As `Scored`. Each of `arrays` has a row per image:

    - `score`, `dice`, and whether it is `instance_labelled`;
    - `precision`, [IoU thresholds];
    - `areas`, [3, classes]: pixels that are true, found, and both;
    - `bins`, [3, confidence bins]: pixels, right pixels and summed top probability;
    - `losses`, [2]: summed −ln p[true] and squared error.

    `samples` is [pixels, members, passes, classes], for a sample of the pixels.
    """

    examples: list[Example]
    failures: Failures
    reasons: list[list[Reason]]
    accepted: Flags
    seen: Flags
    arrays: dict[str, NDArray[Any]]
    counts: PixelCounts
    samples: Floats


def score_masks(predictor: Predictor, examples: Sequence[Example]) -> ScoredMasks:
    """Answer exactly as the service would. An unfit mask fails its image, as a bad image does."""
    release, manifest, classes = predictor.release, predictor.manifest, predictor.manifest.classes
    counts, sample = PixelCounts(len(classes)), PassSample(manifest.certificate.seed)

    def run(pixels: Pixels) -> Outputs:
        outputs = predictor.run(pixels)
        sample.add(outputs.logits[0])
        return outputs

    failures: Failures = []
    readable, modalities, rows = [], [], []
    for batch in readable_batches(examples, manifest.preprocessing, failures):
        for example, item in batch:
            try:
                truth, instances = read_instances(example, item.pixels.shape, len(classes))
            except InputError as error:
                failures.append((example, str(error)))
                continue
            readable.append(example)
            modalities.append(item.modality)
            row = _compare(run, manifest, item.pixels, truth, instances, counts)
            rows.append(row | {"hashes": np.array(content_hashes(example, item), np.uint64)})
    if not rows:
        raise unreadable(failures)

    arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    novelty = release.novelty().score(arrays.pop("features"))
    referrals = refer(manifest, arrays["score"], novelty, modalities)
    hashes, seen = arrays.pop("hashes"), release.seen()
    return ScoredMasks(
        examples=merge_copies(readable, hashes[:, 1]),
        failures=failures,
        reasons=referrals.reasons,
        accepted=referrals.accepted,
        seen=among(hashes, np.concatenate([seen.trained, seen.calibrated])),
        arrays=arrays,
        counts=counts,
        samples=softmax(sample.logits(), manifest.temperature),
    )


def _compare(
    run: Run,
    manifest: Manifest,
    pixels: Pixels,
    truth: Mask,
    instances: NDArray[Any] | None,
    counts: PixelCounts,
) -> dict[str, Any]:
    """One image's row. Its pixels are added to `counts`."""
    classes = len(manifest.classes)
    areas, bins, losses = np.zeros((3, classes), np.int64), np.zeros((3, BINS)), np.zeros(2)

    def watch(rows: slice, labels: Mask, measures: Measures) -> None:
        true = truth[rows].ravel()
        right = labels == true
        areas[:] += [np.bincount(it, minlength=classes) for it in (true, labels, true[right])]
        if not (finite := np.isfinite(measures.entropy)).all():
            measures = Measures(**{name: it[finite] for name, it in vars(measures).items()})
            true, right = true[finite], right[finite]
        counts.add(measures, ~right)
        p = measures.probabilities
        level = confidence_bins(p)
        bins[:] += [np.bincount(level, it, BINS) for it in (None, right, p.max(axis=1))]
        given = p[np.arange(len(p)), true].astype(np.float64)
        losses[0] -= np.log(given.clip(_LEAST_PROBABILITY, 1)).sum()
        losses[1] += (np.square(p, dtype=np.float64).sum(axis=1) - 2 * given + 1).sum()

    found = segment(run, manifest, pixels, (), watch)
    mask = found.segmentation.mask
    return {
        "features": found.features[0],
        "score": found.segmentation.score,
        "dice": dice(mask, truth),
        "instance_labelled": instances is not None,
        "precision": object_precision(mask, truth, instances),
        "areas": areas,
        "bins": bins,
        "losses": losses,
    }
