"""Opening a release's folder, and verifying it."""

import hashlib
import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropweights.errors import ReleaseError
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.manifest import Manifest
from dropweights.release.masks import Masks, unpack_masks
from dropweights.uncertainty.novelty import Novelty
from dropweights.validation import validating

MANIFEST = "manifest.json"
EXPLICIT_GRAPH = "model.onnx"
BOUND_GRAPH = "bound.onnx"
MASKS = "masks.npz"
NOVELTY = "novelty.npz"
CANARY = "canary.npz"
SEEN = "seen.npz"
CARD = "MODEL_CARD.md"
CHECKSUMS = "SHA256SUMS"
FILES = (MANIFEST, EXPLICIT_GRAPH, BOUND_GRAPH, MASKS, NOVELTY, CANARY, SEEN, CARD)


@dataclass(frozen=True)
class Seen:
    """Content hashes of the images that a release was `trained` or `calibrated` on."""

    trained: NDArray[np.uint64]
    calibrated: NDArray[np.uint64]


class Release:
    """One immutable version of a model. Every file is checked on opening, and again when read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._title = f"release {'/'.join(folder.resolve().parts[-2:])}"
        listing = re.findall(rb"(?m)^([0-9a-f]{64})  ([\w.]+)\r?$", self._bytes(CHECKSUMS))
        self._checksums = {name.decode(): digest.decode() for digest, name in listing}
        with validating(f"the manifest of {self} (from a newer version?)", ReleaseError):
            self.manifest = Manifest.model_validate_json(self.read(MANIFEST))
        for name in FILES:
            self.read(name)

    def __str__(self) -> str:
        return self._title

    def read(self, name: str) -> bytes:
        content = self._bytes(name)
        if hashlib.sha256(content).hexdigest() != self._checksums.get(name):
            raise ReleaseError(f"{self} is damaged: {name} fails its checksum; restore a copy")
        return content

    def masks(self) -> Masks:
        return unpack_masks(self._arrays(MASKS), self.manifest.masked_layers)

    def novelty(self) -> Novelty:
        return Novelty(**self._arrays(NOVELTY))

    def seen(self) -> Seen:
        return Seen(**self._arrays(SEEN))

    def canary(self) -> tuple[Pixels, NDArray[np.float32]]:
        """A synthetic batch of one, and the logits that any backend must give for it."""
        arrays = self._arrays(CANARY)
        return arrays["pixels"], arrays["logits"]

    def _arrays(self, name: str) -> dict[str, Any]:
        return dict(np.load(BytesIO(self.read(name)), allow_pickle=False))

    def _bytes(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise ReleaseError(f"{self} is damaged: {name}: {error.strerror}") from None
