"""Adding a version to a repository, all at once or not at all."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dropweights.backends.protocol import Backend
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.release import store
from dropweights.release.binding import Graphs
from dropweights.release.card import model_card
from dropweights.release.manifest import Manifest
from dropweights.release.masks import pack_masks
from dropweights.release.repository import open_version, versions
from dropweights.release.store import Release, Seen
from dropweights.release.triton_config import CONFIG, bound_config
from dropweights.uncertainty.novelty import Novelty


def write_release(
    repository: Path,
    manifest: Manifest,
    graphs: Graphs,
    backend: Backend,
    novelty: Novelty,
    seen: Seen,
) -> Release:
    """Write the model's next version, which is never below the manifest's own.

    `backend` runs the bound graph, and gives the canary its logits. Triton's configuration is
    written only where there is none, so an operator's edits last.
    """
    model_folder = repository / manifest.name
    existing = versions(model_folder)
    if existing:
        _check_same_interface(manifest, open_version(model_folder).manifest)
    version = max([manifest.version, *(number + 1 for number in existing)])
    manifest = manifest.model_copy(update={"version": version, "fingerprint": graphs.fingerprint})

    pixels = canary_pixels(manifest.preprocessing)
    files = {
        store.MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n",
        store.EXPLICIT_GRAPH: graphs.explicit,
        store.BOUND_GRAPH: graphs.bound,
        store.MASKS: _archive(pack_masks(graphs.masks)),
        store.NOVELTY: _archive(asdict(novelty)),
        store.CANARY: _archive({"pixels": pixels, "logits": backend.run(pixels).logits}),
        store.SEEN: _archive(asdict(seen)),
        store.CARD: model_card(manifest).encode(),
    }
    files[store.CHECKSUMS] = "".join(
        f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items()
    ).encode()

    model_folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=model_folder) as scratch:
        draft = Path(scratch, "release")
        draft.mkdir()
        for name, content in files.items():
            _write_durably(draft / name, content)
        if not (model_folder / CONFIG).exists():
            _write_durably(Path(scratch, CONFIG), bound_config(graphs.bound).encode())
            Path(scratch, CONFIG).rename(model_folder / CONFIG)
        # Renaming onto a folder with files in it fails, so a racing writer overwrites nothing.
        draft.rename(model_folder / str(version))
    return Release(model_folder / str(version))


def canary_pixels(preprocessing: Preprocessing) -> Pixels:
    """Asymmetric waves, [1, channels, size, size]."""
    channel, y, x = np.indices((preprocessing.channels, preprocessing.size, preprocessing.size))
    waves = np.sin(x / 5 + channel) * np.cos(y / 9) * (x + 2 * y) / (3 * preprocessing.size)
    pixels: Pixels = (127.5 * (1 + waves)).astype(np.uint8)[None]
    return pixels


def _check_same_interface(new: Manifest, old: Manifest) -> None:
    # Callers and Triton's one configuration per model rely on these staying put.
    def interface(manifest: Manifest) -> tuple[object, ...]:
        return (
            manifest.task,
            manifest.classes,
            manifest.preprocessing.size,
            manifest.preprocessing.channels,
        )

    if interface(new) != interface(old):
        raise InputError(
            f"version {old.version} of {old.name} has other classes, or another task or input "
            "size; choose a new --name"
        )


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _archive(arrays: Mapping[str, Any]) -> bytes:
    buffer = BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()
