"""What a segmentation's release answers for images with true masks, reduced as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dropweights.backends.protocol import Outputs
from dropweights.datasets.examples import Example
from dropweights.datasets.label_maps import Mask, read_instances
from dropweights.evaluation.metrics import BINS, LEAST_PROBABILITY, confidence_bins
from dropweights.evaluation.scoring import Scored, score
from dropweights.evaluation.segmentation.objects import object_precision
from dropweights.evaluation.segmentation.pixels import PassSample, PixelCounts
from dropweights.evaluation.segmentation.surfaces import surface_figures
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import ModelInput
from dropweights.predictor import Predictor
from dropweights.tasks.base import Arrays, GraphRunner
from dropweights.tasks.segmentation import SegmentationTask
from dropweights.uncertainty.measures import Floats, Measures, softmax


@dataclass(frozen=True)
class ScoredMasks(Scored):
    """Beside the task's own arrays, each image has:

    - whether it is `instance_labelled`, and its `precision`, [IoU thresholds];
    - `bins`, [3, confidence bins]: pixels, right pixels and summed top probability;
    - `losses`, [2]: summed −ln p[true] and squared error;
    - for a volume, `surfaces`, as `surface_figures` gives them.

    `samples` is [pixels, members, passes, classes], for a sample of the pixels.
    """

    counts: PixelCounts
    samples: Floats


def score_masks(predictor: Predictor, examples: Sequence[Example]) -> ScoredMasks:
    """An unfit mask fails its image, as a bad image does."""
    manifest, task = predictor.manifest, SegmentationTask(predictor.manifest)
    counts, sample = PixelCounts(len(manifest.classes)), PassSample(manifest.certificate.seed)

    def run(pixels: Pixels) -> Outputs:
        outputs = predictor.run(pixels)
        sample.add(outputs.logits[0])
        return outputs

    def look(labelled: Sequence[Example], inputs: Sequence[ModelInput]) -> Arrays:
        return _compare(run, task, labelled[0], inputs[0], counts)

    scored, samples = score(predictor, examples, look), sample.logits()
    return ScoredMasks(
        **vars(scored), counts=counts, samples=softmax(samples, manifest.temperature)
    )


def _compare(
    run: GraphRunner,
    task: SegmentationTask,
    example: Example,
    item: ModelInput,
    counts: PixelCounts,
) -> Arrays:
    """One image's arrays. Its pixels are added to `counts`."""
    classes = len(task.manifest.classes)
    truth, instances = read_instances(example, item.source_shape, classes)
    turned, bins, losses = item.turned(truth), np.zeros((3, BINS)), np.zeros(2)

    def watch(rows: slice, labels: Mask, measures: Measures) -> None:
        true = turned[rows].ravel()
        right = labels == true
        if not (finite := np.isfinite(measures.entropy)).all():
            measures = Measures(**{name: it[finite] for name, it in vars(measures).items()})
            true, right = true[finite], right[finite]
        counts.add(measures, ~right)
        p = measures.probabilities
        level = confidence_bins(p)
        bins[:] += [np.bincount(level, it, BINS) for it in (None, right, p.max(axis=1))]
        given = p[np.arange(len(p)), true].astype(np.float64)
        losses[0] -= np.log(given.clip(LEAST_PROBABILITY, 1)).sum()
        losses[1] += (np.square(p, dtype=np.float64).sum(axis=1) - 2 * given + 1).sum()

    inference = task.infer(run, [item], watch=watch)
    (found,) = inference.segmentations
    row = {
        "instance_labelled": instances is not None,
        "precision": object_precision(found.mask, truth, instances),
        "bins": bins,
        "losses": losses,
    }
    if found.affine is not None:
        row["surfaces"] = surface_figures(found.mask, truth, classes, found.affine)
    arrays = {name: np.asarray(value)[None] for name, value in row.items()}
    return inference.arrays | task.compare(found, truth) | arrays
