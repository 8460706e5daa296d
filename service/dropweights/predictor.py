"""Image in, prediction out. Every interface goes through this."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from operator import length_hint
from os import PathLike

from dropweights.answers.predictions import predictions
from dropweights.answers.slices import SliceBySlice
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.lanes import FEWEST_IMAGES, lane_of, side_by_side
from dropweights.backends.protocol import Backend, Outputs
from dropweights.certificate import SUPERSEDED_NOTICE
from dropweights.errors import DropweightsError, ImageError
from dropweights.imaging.preprocessing import Pixels
from dropweights.imaging.series.search import SeriesSource, one_series
from dropweights.imaging.series.stack import Series
from dropweights.imaging.sources import ImageSource, check_several
from dropweights.inputs import ModelInput, attempt, batches, prepare, prepare_batches
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.policy.decision import Policy
from dropweights.prediction import MapName, Prediction
from dropweights.release.backend_check import BackendCheck
from dropweights.release.repository import find_release
from dropweights.release.store import BOUND_GRAPH, Release
from dropweights.tasks.base import GraphRunner

_log = logging.getLogger(__name__)


class Predictor:
    """One version of one model. It is safe to share between threads.

    `model` is a name in `repository` (by default the bundled one) or a release's folder.
    Without `version` the live one is used. The release is verified as it loads.
    `device` is `cpu`, `cuda` or `cuda:N`; it does not apply to a `backend` that is given.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Release,
        version: int | None = None,
        repository: str | PathLike[str] | None = None,
        *,
        device: str = "cpu",
        limits: Limits = DEFAULT_LIMITS,
        backend: Backend | None = None,
    ) -> None:
        self.release = (
            model if isinstance(model, Release) else find_release(model, version, repository)
        )
        self.manifest = self.release.manifest
        self.limits = limits
        self.policy = Policy(self.manifest, self.release.novelty())
        self.task, self.certificate = self.policy.task, self.policy.summary
        if self.certificate.superseded:
            _log.warning("%s: %s", self.release, SUPERSEDED_NOTICE)
        self._backend = backend or EmbeddedBackend(
            self.release.read(BOUND_GRAPH), None, device, self.release.external_data()
        )
        self._check = BackendCheck(self.release)
        self.check_canary()

    def predict(
        self,
        image: ImageSource,
        *,
        frame: int | None = None,
        samples: bool = False,
        maps: Collection[MapName] = (),
    ) -> Prediction:
        """Answer for a path, a file's bytes or an array; raise `ImageError` for a bad image."""
        self.task.check_request(maps, samples)
        (answer,) = self._each([self.prepare(image, frame)], samples, maps)
        if isinstance(answer, DropweightsError):
            raise answer
        return answer

    def predict_many(
        self,
        images: Iterable[ImageSource],
        *,
        frame: int | None = None,
        samples: bool = False,
        maps: Collection[MapName] = (),
    ) -> Iterator[Prediction | DropweightsError]:
        """Answer lazily and in order. A bad image yields its error, and the rest go on."""
        check_several(images)
        self.task.check_request(maps, samples)
        rule = self.manifest.preprocessing
        if length_hint(images) < FEWEST_IMAGES or not (lane := self.lane):
            for batch in prepare_batches(images, rule, frame, self.limits):
                yield from self._each(batch, samples, maps)
            return

        def work(batch: list[ImageSource]) -> list[Prediction | DropweightsError]:
            inputs = [attempt(image, rule, frame, self.limits) for image in batch]
            return list(lane._each(inputs, samples, maps))

        for answers in side_by_side(work, batches(images)):
            yield from answers

    def predict_series(
        self, source: SeriesSource, *, samples: bool = False, maps: Collection[MapName] = ()
    ) -> Prediction:
        """One answer for a series' folder or files, or for a multi-frame or NIfTI file.

        A 3D model reads the whole volume, and a 2D model goes slice by slice.
        """
        self.task.check_request(maps, samples)
        return self.answer_series(one_series(source, self.limits), samples, maps)

    @cached_property
    def lane(self) -> "Predictor | None":
        """The same model on its caller's thread alone, if batches gain by running side by side."""
        if not self.task.batched or not (backend := lane_of(self._backend)):
            return None
        lane = copy(self)
        lane._backend = backend
        return lane

    def prepare(self, image: ImageSource | Series, frame: int | None = None) -> ModelInput:
        """Decode, and apply the release's input rule."""
        return prepare(image, self.manifest.preprocessing, frame, self.limits)

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        """All passes, from a backend that proves which weights it ran."""
        return self._check.weights(self._backend.run(pixels, timeout))

    def answer(
        self,
        inputs: Sequence[ModelInput],
        samples: Sequence[bool],
        maps: Collection[MapName] = (),
        run: GraphRunner | None = None,
    ) -> list[Prediction]:
        """From prepared images to their predictions; one image, unless the task is `batched`.

        `samples` says which of them carry their passes. A caller's own `run` may wrap ours.
        """
        inference = self.task.infer(run or self.run, inputs, maps, self.limits)
        headers = [item.header for item in inputs]
        return predictions(self.policy, self.release.hash, inference, headers, samples)

    def answer_series(
        self,
        series: Series,
        samples: bool = False,
        maps: Collection[MapName] = (),
        run: GraphRunner | None = None,
    ) -> Prediction:
        """Like `answer`, for a series that is within the limits."""
        if self.manifest.reads_volumes:
            (found,) = self.answer([self.prepare(series)], [samples], maps, run)
        else:
            slices = SliceBySlice(self.policy, self.release.hash, run or self.run, self.limits)
            found = slices.answer(series, samples, maps)
        return replace(found, series=series.name)

    def check_canary(self) -> None:
        """Raise `ReleaseError` unless the backend reproduces the release's stored logits."""
        self._check.canary(self._backend)

    def _each(
        self,
        batch: Sequence[ModelInput | DropweightsError],
        samples: bool,
        maps: Collection[MapName],
    ) -> Iterator[Prediction | DropweightsError]:
        """In order, with the images that could not be prepared left as their errors."""

        def answers(inputs: list[ModelInput]) -> Iterator[Prediction | ImageError]:
            for part in [inputs] if self.task.batched else [[item] for item in inputs]:
                try:
                    yield from self.answer(part, [samples] * len(part), maps)
                except ImageError as error:
                    yield from [error.with_traceback(None)] * len(part)

        found = answers([item for item in batch if isinstance(item, ModelInput)])
        return (next(found) if isinstance(item, ModelInput) else item for item in batch)
