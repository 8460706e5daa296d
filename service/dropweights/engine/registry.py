"""The models that a server has: what its repository held at the start, or at the last reload."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import sleep

from dropweights.engine.faults import for_caller
from dropweights.engine.settings import EngineSettings
from dropweights.engine.triton_version import TritonVersion
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DropweightsError, ReleaseError, UnknownModelError
from dropweights.release.repository import (
    bundled_repository,
    live_version,
    model_folders,
    promoted,
    versions,
)

_QUIET_SECONDS = 2.0
"""How long a repository must stand still before something missing from it counts as removed."""


@dataclass(frozen=True)
class Model:
    default: ServedVersion
    versions: dict[int, ServedVersion]


class Models:
    """Each default version is loaded at once, so that a damaged one stops the start."""

    def __init__(self, settings: EngineSettings) -> None:
        self._settings, self._pins = settings, dict(settings.pin)
        self._repository = settings.repository or bundled_repository()
        self._models = {name: self._open(name, folder) for name, folder in self._folders().items()}

    def __iter__(self) -> Iterator[ServedVersion]:
        """The version of each model that answers by default."""
        return (model.default for model in self._models.values())

    def __len__(self) -> int:
        return len(self._models)

    def versions(self, name: str) -> list[int]:
        return list(self._models[name].versions)

    def find(self, name: str, version: int = 0) -> ServedVersion:
        """A version of 0 is the default: the pinned one, or else the live one."""
        model = self._models.get(name)
        if not model:
            raise UnknownModelError(
                f"there is no model {name[:64]!r}; this server has: {', '.join(self._models)}"
            )
        if version and version not in model.versions:
            raise _no_version(name, version, list(model.versions))
        return model.versions[version] if version else model.default

    def outdated(self) -> dict[str, object]:
        """The promoted models that are not served as their folders stand, and how those stand."""
        found: dict[str, object] = {}
        for name, model in self._models.items():
            folder, served = self._repository / name, (model.default.number, list(model.versions))
            try:
                if history := promoted(folder):
                    wanted = self._pins.get(name) or history[-1], versions(folder)
                    found |= {name: wanted} if wanted != served else {}
            except (OSError, ReleaseError) as error:
                found[name] = str(error)
        return found

    def rescan(
        self, only: Collection[str] | None = None
    ) -> tuple[dict[str, Model], list[DropweightsError]]:
        """What to serve now, loaded and verified, and what failed. It blocks, and changes nothing.

        A model whose new default fails stays exactly as it was, and so does one that is being
        copied. Only a model or version whose folder is wholly gone is taken as removed. With
        `only`, the other models stay as they are.
        """
        try:
            before, folders = self._listing(), self._folders()
            if self._lacks_a_version(folders):
                sleep(_QUIET_SECONDS)
                if self._listing() != before:
                    raise ReleaseError("the repository is changing; reload once the copy is done")
        except Exception as error:
            return self._models, [for_caller(error)]
        models = {name: it for name, it in self._models.items() if only and name not in only}
        failures = []
        remaining = {name for name in self._models if (self._repository / name).exists()}
        for name in sorted(only or remaining | folders.keys()):
            try:
                if name not in folders:
                    raise ReleaseError(
                        f"the folder of {name} holds no release; finish copying it, or remove it"
                    )
                models[name] = self._renew(name, folders[name])
            except Exception as error:
                failures.append(for_caller(error))
                if name in self._models:
                    models[name] = self._models[name]
        return dict(sorted(models.items())) or self._models, failures

    def adopt(self, models: dict[str, Model]) -> list[ServedVersion]:
        """Swap, on the event loop, and return the versions that are no longer given out."""
        before, self._models = self._all(), models
        return list(before - self._all())

    def close(self) -> None:
        for served in self._all():
            served.close()

    def _all(self) -> set[ServedVersion]:
        return {served for model in self._models.values() for served in model.versions.values()}

    def _lacks_a_version(self, folders: dict[str, Path]) -> bool:
        return any(
            name not in folders or model.versions.keys() - versions(folders[name])
            for name, model in self._models.items()
        )

    def _listing(self) -> dict[Path, tuple[int, int]]:
        found = {}
        for path in self._repository.rglob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found[path] = (status.st_size, status.st_ctime_ns)
        return found

    def _folders(self) -> dict[str, Path]:
        repository = self._repository
        if not (folders := model_folders(repository)):
            raise UnknownModelError(
                f"the repository {repository} holds no release; give the folder above NAME/VERSION"
            )
        if (only := self._settings.only_model) and only not in folders:
            raise UnknownModelError(
                f"there is no model {only!r}; the repository has: {', '.join(folders)}"
            )
        if unknown := self._pins.keys() - folders.keys():
            raise UnknownModelError(
                f"--pin names {min(unknown)!r}, but the repository has: {', '.join(folders)}"
            )
        return {only: folders[only]} if only else folders

    def _list(self, name: str, folder: Path) -> Model:
        kind = TritonVersion if self._settings.triton else ServedVersion
        found = {number: kind(name, number, folder, self._settings) for number in versions(folder)}
        number = self._pins.get(name) or live_version(folder)
        if number not in found:
            raise _no_version(name, number, list(found))
        return Model(found[number], found)

    def _open(self, name: str, folder: Path) -> Model:
        model = self._list(name, folder)
        model.default.load()
        return model

    def _renew(self, name: str, folder: Path) -> Model:
        """Other versions are let go, and load again if a caller names them."""
        model, old = self._list(name, folder), self._models.get(name)
        new = model.default
        release = new.release
        if old and (old.default.number, old.default.checksum) == (new.number, new.checksum):
            return Model(old.default, model.versions | {new.number: old.default})
        new.load()
        try:
            new.predictor()
        except DropweightsError as error:
            new.close()
            raise ReleaseError(f"{release} cannot answer: {error}") from None
        return model


def _no_version(name: str, version: int, found: list[int]) -> UnknownModelError:
    return UnknownModelError(
        f"{name} has no version {version}; it has {', '.join(map(str, found))}"
    )
