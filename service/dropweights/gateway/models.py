"""The model that a gateway asks: on a server, or in an engine of its own."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from dropweights.errors import ReleaseError, UnknownModelError
from dropweights.imaging.eligibility import Eligibility
from dropweights.imaging.series.stack import Series
from dropweights.prediction import MapName, Prediction
from dropweights.release.manifest import Code
from dropweights.validation import validating

if TYPE_CHECKING:
    from dropweights.client import Client
    from dropweights.engine.core import Engine
    from dropweights.release.store import Release


@dataclass(frozen=True)
class Served:
    """The version that answers just now."""

    name: str
    version: int
    release: str
    task: str
    reads_volumes: bool
    demonstration: bool
    eligibility: Eligibility
    class_codes: Mapping[str, Code]

    @classmethod
    def of(cls, release: "Release") -> "Served":
        it = release.manifest
        return cls(
            it.name,
            it.version,
            release.hash,
            it.task.kind,
            it.reads_volumes,
            it.demonstration,
            it.eligibility,
            it.class_codes,
        )


class Model(Protocol):
    def served(self) -> Served: ...

    def predict(
        self, served: Served, series: Series, maps: Collection[MapName], request_id: str
    ) -> Prediction:
        """A series of one slice is asked as an image, which is what its certificate is for."""


@dataclass(frozen=True)
class RemoteModel:
    name: str
    client: "Client"

    def served(self) -> Served:
        models = {it.name: it for it in self.client.models()}
        if not (it := models.get(self.name)):
            raise UnknownModelError(
                f"the server has no model {self.name!r}; it has: {', '.join(models)}"
            )
        if not it.release:
            raise UnknownModelError("the server is older than this gateway; upgrade it")
        codes = {
            name: Code(value=code.value, scheme=code.scheme, meaning=code.meaning)
            for name, code in it.class_codes.items()
        }
        with validating("for a gateway this old, the server's eligibility", ReleaseError):
            rules = Eligibility.model_validate_json(it.eligibility)
        return Served(
            it.name,
            it.version,
            it.release,
            it.task,
            it.reads_volumes,
            it.certificate.demonstration,
            rules,
            codes,
        )

    def predict(
        self, served: Served, series: Series, maps: Collection[MapName], request_id: str
    ) -> Prediction:
        name, version, (first, *others) = self.name, served.version, series.slices
        if others:
            return self.client.predict_series(
                name, series, version=version, maps=maps, request_id=request_id
            )
        return self.client.predict(
            name, first.source, version=version, frame=first.frame, maps=maps, request_id=request_id
        )


@dataclass(frozen=True)
class OwnModel:
    """For threads other than that of the engine's event loop."""

    name: str
    engine: "Engine"
    loop: asyncio.AbstractEventLoop

    def served(self) -> Served:
        return Served.of(self.engine.models.find(self.name).release)

    def predict(
        self, served: Served, series: Series, maps: Collection[MapName], request_id: str
    ) -> Prediction:
        from dropweights.engine.jobs import Call, Request

        request = Request(self.name, series, served.version, maps=maps, request_id=request_id)
        if len(series.slices) == 1:
            source, request.frame = series.slices[0].source, series.slices[0].frame
            request.image = source if isinstance(source, bytes) else source.read_bytes()
        answer = self.engine.submit(request, Call("Gateway"))
        return asyncio.run_coroutine_threadsafe(answer, self.loop).result()
