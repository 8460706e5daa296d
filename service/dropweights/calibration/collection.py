"""Running a graph over labelled images, a batch at a time, and keeping what calibration needs."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights.datasets.examples import Example
from dropweights.datasets.splits import group_indices, merge_copies
from dropweights.errors import ImageError, InputError
from dropweights.imaging.files import find_images
from dropweights.imaging.header import Header
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import ModelInput, prepare_batches
from dropweights.policy.fitting import Sample
from dropweights.release.manifest import Manifest
from dropweights.tasks.base import Arrays, GraphRunner
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.cases import Cases
from dropweights.uncertainty.measures import Flags

Failures = list[tuple[Example, str]]
Batch = list[tuple[Example, ModelInput]]
Look = Callable[[Sequence[Example], Sequence[ModelInput]], Arrays]
"""Gives a batch's arrays. It raises `InputError` for a true mask that cannot be used."""


@dataclass(frozen=True)
class Observed:
    """Arrays with a row per readable example, and the `failures` among the others.

    The arrays are those of the task's `infer` and `truth`, and `hashes`, [images, 2], of each
    file and of its model input. Every example has a group, which its copies share.
    """

    examples: list[Example]
    headers: list[Header | None]
    arrays: Arrays
    failures: Failures

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    @cached_property
    def sample(self) -> Sample:
        cases = Cases(group_indices(self.examples), self["hashes"][:, 1])
        return Sample(self.arrays, self.headers, cases)

    def take(self, chosen: Flags) -> "Observed":
        return replace(
            self,
            examples=list(compress(self.examples, chosen)),
            headers=list(compress(self.headers, chosen)),
            arrays={name: values[chosen] for name, values in self.arrays.items()},
        )

    def whole(self) -> "Observed":
        """Refuse to go on without some images, since the unreadable may be the hard ones."""
        if self.failures:
            raise unreadable(self.failures)
        return self


def observe(
    run: GraphRunner, manifest: Manifest, examples: Sequence[Example], look: Look | None = None
) -> Observed:
    """Stream images through `run`, never keeping their pixels. A `look` may keep more of each."""
    task = task_of(manifest)

    def plainly(labelled: Sequence[Example], inputs: Sequence[ModelInput]) -> Arrays:
        inference = task.infer(run, inputs)
        return inference.arrays | task.truth(labelled, inputs, inference)

    failures: Failures = []
    readable, headers, rows = list[Example](), list[Header | None](), []
    for batch in readable_batches(examples, manifest.preprocessing, failures):
        for part in [batch] if task.batched else [[pair] for pair in batch]:
            labelled, inputs = zip(*part, strict=True)
            try:
                arrays = (look or plainly)(labelled, inputs)
            except (InputError, ImageError) as error:
                failures += [(example, str(error)) for example in labelled]
                continue
            readable += labelled
            headers += [item.header for item in inputs]
            rows.append(arrays | {"hashes": np.array([content_hashes(*it) for it in part], "u8")})
    if not readable:
        raise unreadable(failures)
    arrays = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    return Observed(merge_copies(readable, arrays["hashes"][:, 1]), headers, arrays, failures)


def readable_batches(
    examples: Sequence[Example], preprocessing: Preprocessing, failures: Failures
) -> Iterator[Batch]:
    """Decode in order, adding the images that cannot be read to `failures`."""
    remaining = iter(examples)
    for items in prepare_batches((example.source for example in examples), preprocessing):
        pairs = list(zip(items, remaining, strict=False))
        for item in items:  # A fault of our own says nothing about the image, so it stops the run.
            if not isinstance(item, ModelInput | ImageError):
                raise item
        failures += [(e, str(item)) for item, e in pairs if not isinstance(item, ModelInput)]
        if batch := [(e, item) for item, e in pairs if isinstance(item, ModelInput)]:
            yield batch


def every_input(
    examples: Sequence[Example], preprocessing: Preprocessing
) -> Iterator[tuple[Example, ModelInput]]:
    """Decode in order. If any image cannot be read, raise once all have been tried."""
    failures: Failures = []
    for batch in readable_batches(examples, preprocessing, failures):
        yield from batch
    if failures:
        raise unreadable(failures)


def unreadable(failures: Failures) -> InputError:
    """The error for a data set with bad images in it."""
    example, cause = failures[0]
    return InputError(
        f"{len(failures)} of the images cannot be read; fix or remove them. "
        f"The first is {example.path}: {cause}"
    )


def content_hashes(example: Example, item: ModelInput) -> tuple[int, int]:
    return source_hash(example), pixel_hash(item)


def pixel_hash(item: ModelInput) -> int:
    return _short_hash(item.pixels.tobytes())


def source_hash(example: Example) -> int:
    """Of the example's file, of its frame of that file, or of the images in its folder."""
    if example.path.is_dir():
        files = sorted(map(file_hash, find_images([example.path]).files))
        return _short_hash(str(files).encode())
    if example.frame is None:
        return file_hash(example.path)
    whole = _remembered_hash(example.path, example.path.stat().st_mtime_ns)
    return _short_hash(f"{whole} {example.frame}".encode())


@lru_cache(maxsize=4096)  # Each of a file's frames may be an example.
def _remembered_hash(path: Path, modified: int) -> int:
    return file_hash(path)


def _short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def among(hashes: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which images have one of the `known` content hashes. `hashes` is [images, 2]."""
    return np.asarray(np.isin(hashes, known).any(axis=1))


def file_hash(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
