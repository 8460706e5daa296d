"""Labelled series for a 2D classifier: running their slices, and rolling each series up."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.collection import Failures, Observed, pixel_hash, unreadable
from dropweights.datasets.examples import Example
from dropweights.datasets.splits import merge_copies
from dropweights.errors import ImageError, InputError
from dropweights.imaging.series.frames import count_frames
from dropweights.imaging.series.search import one_series
from dropweights.imaging.series.stack import Series
from dropweights.inputs import prepare_slices
from dropweights.limits import DEFAULT_LIMITS
from dropweights.policy.decision import Policy
from dropweights.policy.series import SliceScores, deciding_header, series_arrays
from dropweights.release.manifest import Manifest, RollUp
from dropweights.tasks.base import GraphRunner, Inference, Task
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.measures import Flags


def are_series(examples: Sequence[Example], manifest: Manifest) -> bool:
    """Whether the rows are series that this model answers by rolling up their slices."""
    if not task_of(manifest).roll_ups():
        return False
    first = {_is_series(it): it.path for it in reversed(examples)}
    if True in first and False in first:
        raise InputError(
            f"{first[True]} is a series and {first[False]} is a single image, and each kind has a "
            "certificate of its own; list them in separate manifests, or name a frame in each row"
        )
    return True in first


def _is_series(example: Example) -> bool | None:
    """None for a file that cannot be read, which is reported later, with the others."""
    if example.frame is not None or example.path.is_dir():
        return example.frame is None
    try:
        return count_frames(example.path, pages=False) > 1
    except ImageError:
        return None


def observe_series(run: GraphRunner, policy: Policy, examples: Sequence[Example]) -> Observed:
    """Its arrays are the truth, each series' `slices` and `slice_hashes`, and `hashes` of those."""
    failures: Failures = []
    readable, headers = list[Example](), []
    slices, slice_hashes = np.empty((2, len(examples)), object)
    for example in examples:
        try:
            series = one_series(example.path)
            slices[len(readable)], slice_hashes[len(readable)] = _run(run, policy, series)
        except ImageError as error:
            failures.append((example, str(error)))
            continue
        readable.append(example)
        headers.append(deciding_header(series, policy.manifest))
    if not readable:
        raise unreadable(failures)
    slices, slice_hashes = slices[: len(readable)], slice_hashes[: len(readable)]
    digests = (hashlib.sha256(np.sort(it).tobytes()).digest()[:8] for it in slice_hashes)
    hashes = np.array([[int.from_bytes(digest)] * 2 for digest in digests], np.uint64)
    arrays = {"slices": slices, "slice_hashes": slice_hashes, "hashes": hashes}
    arrays |= policy.task.truth(readable, (), Inference({}))
    return Observed(merge_copies(readable, hashes[:, 1]), headers, arrays, failures)


def _run(
    run: GraphRunner, policy: Policy, series: Series
) -> tuple[SliceScores, NDArray[np.uint64]]:
    logits, novelty, hashes = [], [], list[int]()
    for batch in prepare_slices(series, policy.manifest.preprocessing, DEFAULT_LIMITS):
        arrays = policy.task.infer(run, list(batch.values())).arrays
        logits.append(arrays["logits"])
        novelty.append(policy.novelty.score(arrays["features"]))
        hashes += map(pixel_hash, batch.values())
    missing = series.fault == "missing_slices"
    scores = SliceScores(np.concatenate(logits), np.concatenate(novelty), missing)
    return scores, np.array(hashes, np.uint64)


def rolled_up(observed: Observed, task: Task, rule: RollUp) -> Observed:
    """With the arrays on which a series' policy decides."""
    arrays = series_arrays(task, rule, list(observed["slices"]))
    return replace(observed, arrays=observed.arrays | arrays)


def any_slice_among(observed: Observed, known: NDArray[np.uint64]) -> Flags:
    """Which series have a slice with one of the `known` content hashes."""
    hashes = set(known.tolist())
    return np.array([not hashes.isdisjoint(it.tolist()) for it in observed["slice_hashes"]])
