"""Running a graph over labelled images, a batch at a time, and keeping what calibration needs."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights.backends.protocol import Outputs
from dropweights.datasets.examples import Example, class_indices
from dropweights.datasets.label_maps import dice, read_mask
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.inputs import ModelInput, prepare_batches, stack
from dropweights.release.manifest import Manifest
from dropweights.tasks.tiled_inference import segment

Failures = list[tuple[Example, str]]
Batch = list[tuple[Example, ModelInput]]
Run = Callable[[Pixels], Outputs]


@dataclass(frozen=True)
class Observed:
    """Arrays with a row per readable example, and the `failures` among the others.

    All have `features`, and `hashes` of each file and its model input, which other encodings
    share. Classification adds `logits` and `truth`; segmentation `scores` and `dice`.
    """

    examples: list[Example]
    modalities: list[str | None]
    arrays: dict[str, NDArray[Any]]
    failures: Failures

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def take(self, rows: NDArray[np.int64]) -> "Observed":
        return replace(
            self,
            examples=[self.examples[row] for row in rows],
            modalities=[self.modalities[row] for row in rows],
            arrays={name: values[rows] for name, values in self.arrays.items()},
        )

    def among(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return among(self["hashes"], hashes)

    def whole(self) -> "Observed":
        """Refuse to go on without some images, since the unreadable may be the hard ones."""
        if self.failures:
            raise unreadable(self.failures)
        return self


def observe(run: Run, manifest: Manifest, examples: Sequence[Example]) -> Observed:
    """Stream images through `run`, never keeping their pixels."""
    if not manifest.segmenting:
        class_indices(examples, manifest.classes)  # An unknown label fails before the work.
    look = _segment if manifest.segmenting else _classify
    failures: Failures = []
    readable, modalities, rows = [], [], []
    for batch in readable_batches(examples, manifest.preprocessing, failures):
        readable += [example for example, _ in batch]
        modalities += [item.modality for _, item in batch]
        hashes = [content_hashes(example, item) for example, item in batch]
        rows.append(look(run, manifest, batch) | {"hashes": np.array(hashes, np.uint64)})
    if not readable:
        raise unreadable(failures)
    arrays = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    return Observed(readable, modalities, arrays, failures)


def readable_batches(
    examples: Sequence[Example], preprocessing: Preprocessing, failures: Failures
) -> Iterator[Batch]:
    """Decode in order, adding the images that cannot be read to `failures`."""
    remaining = iter(examples)
    for items in prepare_batches((example.path for example in examples), preprocessing):
        pairs = list(zip(items, remaining, strict=False))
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
        f"{len(failures)} of the images cannot be read; mend or remove them. "
        f"The first is {example.path}: {cause}"
    )


def content_hashes(example: Example, item: ModelInput) -> tuple[int, int]:
    pixels = hashlib.sha256(item.pixels.tobytes())
    return file_hash(example.path), int.from_bytes(pixels.digest()[:8])


def among(hashes: NDArray[np.uint64], known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which images have one of the `known` content hashes. `hashes` is [images, 2]."""
    return np.asarray(np.isin(hashes, known).any(axis=1))


def file_hash(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])


def _classify(run: Run, manifest: Manifest, batch: Batch) -> dict[str, NDArray[Any]]:
    outputs = run(stack([item for _, item in batch]))
    truth = class_indices([example for example, _ in batch], manifest.classes)
    return {"features": outputs.features, "logits": outputs.logits, "truth": truth}


def _segment(run: Run, manifest: Manifest, batch: Batch) -> dict[str, NDArray[Any]]:
    rows = []
    for example, item in batch:
        truth = read_mask(example, item.pixels.shape, len(manifest.classes))
        found = segment(run, manifest, item.pixels, ())
        result = found.segmentation
        rows.append((found.features[0], result.score, dice(result.mask, truth)))
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("features", "scores", "dice"), columns, strict=True))
