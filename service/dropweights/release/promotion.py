"""Choosing the version of a model that is live, and going back to the one before."""

from pathlib import Path

from filelock import FileLock

from dropweights.errors import InputError
from dropweights.release.durable import replace_durably
from dropweights.release.repository import LOCK, PROMOTED, open_version, promoted
from dropweights.release.store import Release


def promote(model_folder: Path, version: int, allow_uncertified: bool = False) -> Release:
    """Make a version live. From the first promotion on, a new version is staged until its own."""
    release = open_version(model_folder, version)
    manifests = release.manifest, release.manifest.for_series()
    if not (allow_uncertified or any(it.certificate.certified for it in manifests)):
        raise InputError(
            f"{release} is not certified, so it would refer everything; "
            "pass --allow-uncertified if that is what you want"
        )
    with FileLock(model_folder / LOCK):
        if (history := promoted(model_folder))[-1:] != [version]:
            _write(model_folder, [*history, version])
    return release


def roll_back(model_folder: Path) -> Release:
    """Undo the last promotion."""
    with FileLock(model_folder / LOCK):
        if not (history := promoted(model_folder)[:-1]):
            raise InputError(
                f"{model_folder.name} has no earlier promotion to go back to; "
                "promote the version that you want"
            )
        release = open_version(model_folder, history[-1])
        _write(model_folder, history)
    return release


def _write(model_folder: Path, history: list[int]) -> None:
    # A server under another user must be able to read it, whatever the operator's umask.
    replace_durably(model_folder / PROMOTED, "".join(f"{it}\n" for it in history).encode(), 0o644)
