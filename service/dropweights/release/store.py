"""Opening a release's folder, and verifying it."""

import hashlib
import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from dropweights.errors import ReleaseError
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.manifest import Manifest
from dropweights.release.masks import Masks, unpack_masks
from dropweights.release.migration import migrate
from dropweights.uncertainty.novelty import Novelty
from dropweights.uncertainty.shift import Rankings
from dropweights.validation import validating

MANIFEST = "manifest.json"
EXPLICIT_GRAPH = "model.onnx"
BOUND_GRAPH = "bound.onnx"
WEIGHTS = "weights.bin"
MASKS = "masks.npz"
NOVELTY = "novelty.npz"
CANARY = "canary.npz"
SEEN = "seen.npz"
REFERENCE = "reference.npz"
CARD = "MODEL_CARD.md"
CHECKSUMS = "SHA256SUMS"
_IN_EVERY_FORMAT = (MANIFEST, EXPLICIT_GRAPH, BOUND_GRAPH, MASKS, NOVELTY, CANARY, SEEN, CARD)
FILES = (*_IN_EVERY_FORMAT, WEIGHTS, REFERENCE)
_JSON_OBJECT = TypeAdapter(dict[str, Any])


@dataclass(frozen=True)
class Seen:
    """Content hashes of the images that a release was `trained` or `calibrated` on."""

    trained: NDArray[np.uint64]
    calibrated: NDArray[np.uint64]

    @property
    def all(self) -> NDArray[np.uint64]:
        return np.concatenate([self.trained, self.calibrated])


@dataclass(frozen=True)
class Reference:
    """The calibration cases' scores, for later images to be ranked among. Each array is [cases].

    `scanner` is a hash of the scanner's description, or 0 where a file names none.
    """

    novelty: NDArray[np.float64]
    score: NDArray[np.float64]
    scanner: NDArray[np.uint64]


class Release:
    """One immutable version of a model. Every file is checked on opening, and again when read.

    `hash` is the SHA-256 of its checksum list, and so covers every file.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._title = f"release {'/'.join(folder.resolve().parts[-2:])}"
        checksums = self._bytes(CHECKSUMS)
        self.hash = hashlib.sha256(checksums).hexdigest()
        listing = re.findall(rb"(?m)^([0-9a-f]{64})  ([\w.]+)\r?$", checksums)
        self._checksums = {name.decode(): digest.decode() for digest, name in listing}
        with validating(f"the manifest of {self} (from a newer version?)", ReleaseError):
            stored = _JSON_OBJECT.validate_json(self.read(MANIFEST))
            current = migrate(stored, self._checksums.get(EXPLICIT_GRAPH, ""))
            self.manifest = Manifest.model_validate(current)
        self.format_version: int = stored["format_version"]
        self._files = _IN_EVERY_FORMAT if self.format_version == 1 else FILES
        for name in self._files:
            self.read(name)

    def __str__(self) -> str:
        return self._title

    def read(self, name: str) -> bytes:
        content = self._bytes(name)
        if hashlib.sha256(content).hexdigest() != self._checksums.get(name):
            raise ReleaseError(f"{self} is damaged: {name} fails its checksum; restore a copy")
        return content

    def external_data(self) -> dict[str, bytes]:
        """The files that the graphs point to, by name."""
        return {name: self.read(name) for name in self._files if name == WEIGHTS}

    def graph(self, name: str) -> bytes:
        """`EXPLICIT_GRAPH` or `BOUND_GRAPH`, with its weights inside it."""
        from dropweights.release.weights import with_weights

        graph, stored = self.read(name), self.external_data()
        return with_weights(graph, stored[WEIGHTS]) if stored else graph

    def masks(self) -> Masks:
        return unpack_masks(self._arrays(MASKS), self.manifest.masked_layers)

    def novelty(self) -> Novelty:
        return Novelty(**self._arrays(NOVELTY))

    def reference(self) -> Reference | None:
        """None if the images' certificate dates from format 1, or has no cases."""
        found = Reference(**self._arrays(REFERENCE)) if REFERENCE in self._files else None
        return found if found and found.score.size else None

    def rankings(self) -> Rankings | None:
        """What the test for shift needs. None if the release has no reference scores."""
        found = self.reference()
        return Rankings(**vars(found)) if found else None

    def seen(self) -> Seen:
        return Seen(**self._arrays(SEEN))

    def canary(self) -> tuple[Pixels, NDArray[np.float32]]:
        """A synthetic batch of one, and the `canary.thinned` logits that it must give."""
        arrays = self._arrays(CANARY)
        return arrays["pixels"], arrays["logits"]

    def _arrays(self, name: str) -> dict[str, Any]:
        return dict(np.load(BytesIO(self.read(name)), allow_pickle=False))

    def _bytes(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise ReleaseError(f"{self} is damaged: {name}: {error.strerror}") from None
