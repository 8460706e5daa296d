"""Finding releases in `REPOSITORY/NAME/VERSION/`."""

import os
import re
from os import PathLike
from pathlib import Path

from dropweights.errors import ReleaseError, UnknownModelError
from dropweights.release.manifest import NAME_PATTERN
from dropweights.release.store import BOUND_GRAPH, MANIFEST, Release
from dropweights.release.superseded import refuse_mixture

# Triton takes any other name in a model's folder for a version.
LOCK = ".lock"
PROMOTED = ".promoted"
"""The versions that were promoted and not rolled back, one on each line. The last is live."""


def bundled_repository() -> Path:
    """The releases that ship with the package: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "bundled"
    return installed if installed.is_dir() else package.parents[1] / "model_repository"


def versions(model_folder: Path) -> list[int]:
    """The versions in one model's folder, oldest first."""
    names = (path.name for path in model_folder.glob("*/"))
    return sorted(int(name) for name in names if re.fullmatch(r"[1-9][0-9]*", name))


def promoted(model_folder: Path) -> list[int]:
    """The model's promotions, oldest first. Without any, its newest version is live."""
    path = model_folder / PROMOTED
    try:
        words = path.read_text("utf-8-sig").split()
        if history := list(map(int, words)):
            return history
    except FileNotFoundError:
        return []
    except ValueError:
        pass
    raise ReleaseError(f"{path} is damaged; write in it the number of the version that is live")


def live_version(model_folder: Path) -> int:
    """The version that answers when none is named."""
    return (promoted(model_folder) or versions(model_folder))[-1]


def model_folders(repository: str | PathLike[str] | None = None) -> dict[str, Path]:
    """The folder of each model that has a release. Triton models of other kinds are left out."""
    root = Path(repository) if repository else bundled_repository()
    if not root.is_dir():
        raise UnknownModelError(f"the repository {root} is not a folder")
    return {
        folder.name: folder
        for folder in sorted(root.iterdir())
        if any(_is_release(folder / str(version)) for version in versions(folder))
    }


def find_release(
    model: str | PathLike[str],
    version: int | None = None,
    repository: str | PathLike[str] | None = None,
) -> Release:
    """Open a name in the repository, a model's folder or a release's folder.

    Without a `version`, it is the live one.
    """
    is_name = isinstance(model, str) and re.fullmatch(NAME_PATTERN, model)
    known = model_folders(repository) if is_name or not Path(model).is_dir() else {}
    folder = known[model] if isinstance(model, str) and model in known else Path(model)
    if _is_release(folder):
        release = Release(folder)
        if version not in (None, release.manifest.version):
            raise UnknownModelError(f"{release} is not version {version}")
        place = _absolute(folder)
        in_a_model = place.name == str(release.manifest.version)
        return _named(release, place.parent.name) if in_a_model else release
    if not versions(folder):
        raise UnknownModelError(
            f"there is no model {str(model)!r}; give a release's folder "
            f"or one of: {', '.join(known) or '(the repository is empty)'}"
        )
    return open_version(folder, live_version(folder) if version is None else version)


def open_version(model_folder: Path, version: int | None = None) -> Release:
    """One version, or the newest. A damaged one is an error, never a step back to an older."""
    name, found = _absolute(model_folder).name, versions(model_folder)
    if version is None:
        version = found[-1]
    if version not in found:
        raise UnknownModelError(
            f"{name} has no version {version}; it has {', '.join(map(str, found))}"
        )
    refuse_mixture(name, [model_folder / str(number) for number in found])
    release = Release(model_folder / str(version))
    manifest = release.manifest
    if manifest.version != version:
        raise ReleaseError(
            f"{release} holds version {manifest.version}; give the folder that number again"
        )
    return _named(release, name)


def _named(release: Release, name: str) -> Release:
    """As in Triton, the folder names the model: a renamed copy answers, and grows, as itself."""
    if re.fullmatch(NAME_PATTERN, name):
        release.manifest = release.manifest.model_copy(update={"name": name})
    return release


def _absolute(path: Path) -> Path:
    """Links are not followed, since a link's own name is the one that its user chose."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _is_release(folder: Path) -> bool:
    # Either file will do, so that a release which lost the other is reported as damaged.
    return (folder / MANIFEST).exists() or (folder / BOUND_GRAPH).exists()
