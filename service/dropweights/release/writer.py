"""Adding a version to a repository, all at once or not at all."""

import hashlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import FileLock

from dropweights.backends.protocol import Backend
from dropweights.errors import InputError, ReleaseError
from dropweights.release import store
from dropweights.release.binding import Graphs
from dropweights.release.canary import canary_pixels, thinned
from dropweights.release.card import model_card
from dropweights.release.durable import write_durably
from dropweights.release.manifest import Manifest
from dropweights.release.masks import pack_masks
from dropweights.release.repository import LOCK, open_version, versions
from dropweights.release.store import Reference, Release, Seen
from dropweights.release.superseded import refuse_mixture
from dropweights.release.triton_config import model_configs
from dropweights.release.weights import share_weights
from dropweights.uncertainty.novelty import Novelty

# Triton takes any other name in a model's folder for a version.
LAST_VERSION = ".last-version"
"""Holds the highest number given out, so that a removed version's number is never used again."""
_DRAFT = ".draft-"


@dataclass(frozen=True)
class Contents:
    """What a release holds beside its manifest. `backend` runs the bound graph, for the canary."""

    graphs: Graphs
    backend: Backend
    novelty: Novelty
    seen: Seen
    reference: Reference


def write_release(repository: Path, manifest: Manifest, contents: Contents) -> Release:
    """Write the model's next version, which is never below the manifest's own.

    Writers of one model take turns. Triton's configuration is written only where there is none,
    so an operator's edits last.
    """
    graphs, model_folder = contents.graphs, repository / manifest.name
    weights = manifest.weights or hashlib.sha256(graphs.explicit).hexdigest()
    manifest = manifest.model_copy(update={"weights": weights, "fingerprint": graphs.fingerprint})
    model_folder.mkdir(parents=True, exist_ok=True)
    with FileLock(model_folder / LOCK):
        check_may_follow(repository, manifest)
        for abandoned in model_folder.glob(f"{_DRAFT}*"):  # Its writer was killed.
            shutil.rmtree(abandoned, ignore_errors=True)
        version = max(manifest.version, _last_version(model_folder) + 1)
        files = _files(manifest.model_copy(update={"version": version}), contents)
        configs = model_configs(graphs.bound).items()
        beside = {name: text for name, text in configs if not (model_folder / name).exists()}
        beside[LAST_VERSION] = f"{version}\n"

        with TemporaryDirectory(prefix=_DRAFT, dir=model_folder) as scratch:
            draft, spare = Path(scratch, "release"), Path(scratch, "file")
            draft.mkdir()
            for name, content in files.items():
                write_durably(draft / name, content)
            for name, text in beside.items():
                write_durably(spare, text.encode())
                (model_folder / name).parent.mkdir(exist_ok=True)
                spare.replace(model_folder / name)
            draft.rename(model_folder / str(version))
    return Release(model_folder / str(version))


def check_may_follow(repository: Path, new: Manifest) -> None:
    """Callers, and Triton's one configuration per model, rely on a name keeping its interface."""

    def interface(manifest: Manifest) -> tuple[object, ...]:
        rule = manifest.preprocessing
        return manifest.task.kind, manifest.classes, rule.shape, rule.dtype

    model_folder = repository / new.name
    if not (existing := versions(model_folder)):
        return
    refuse_mixture(new.name, [model_folder / str(number) for number in existing], new.weights)
    old = open_version(model_folder).manifest
    if interface(new) != interface(old):
        raise InputError(
            f"version {old.version} of {old.name} has other classes, or another task or input "
            "shape or type; choose a new --name or another repository"
        )


def _last_version(model_folder: Path) -> int:
    numbers = [0, *versions(model_folder)]
    try:
        with suppress(FileNotFoundError):
            numbers.append(int((model_folder / LAST_VERSION).read_bytes()))
    except ValueError:
        raise ReleaseError(
            f"{model_folder / LAST_VERSION} is damaged; write in it the highest version number "
            "that this model has ever had"
        ) from None
    return max(numbers)


def _files(manifest: Manifest, contents: Contents) -> dict[str, bytes]:
    graphs, pixels = contents.graphs, canary_pixels(manifest.preprocessing)
    explicit, bound, weights = share_weights(graphs.explicit, graphs.bound, store.WEIGHTS)
    logits = thinned(contents.backend.run(pixels).logits)
    files = {
        store.MANIFEST: manifest.model_dump_json(indent=2).encode() + b"\n",
        store.EXPLICIT_GRAPH: explicit,
        store.BOUND_GRAPH: bound,
        store.WEIGHTS: weights,
        store.MASKS: _archive(pack_masks(graphs.masks)),
        store.NOVELTY: _archive(asdict(contents.novelty)),
        store.CANARY: _archive({"pixels": pixels, "logits": logits}),
        store.SEEN: _archive(asdict(contents.seen)),
        store.REFERENCE: _archive(asdict(contents.reference)),
        store.CARD: model_card(manifest).encode(),
    }
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    return files | {store.CHECKSUMS: "".join(lines).encode()}


def _archive(arrays: Mapping[str, Any]) -> bytes:
    buffer = BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()
