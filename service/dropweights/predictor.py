"""Image in, prediction out. The CLI and the server both go through this."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from operator import length_hint
from os import PathLike

import numpy as np

from dropweights.assessment import Assessment, assess_logits, assess_segmented, predictions, refer
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.lanes import FEWEST_IMAGES, lanes_pay, side_by_side
from dropweights.backends.protocol import Backend, Outputs
from dropweights.errors import DropweightsError, ImageError, ReleaseError
from dropweights.imaging.picture import ImageSource
from dropweights.imaging.preprocessing import Pixels
from dropweights.imaging.sources import check_several
from dropweights.inputs import ModelInput, attempt, batches, prepare, prepare_batches, stack
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Prediction
from dropweights.release.agreement import disagreement
from dropweights.release.repository import find_release
from dropweights.release.store import BOUND_GRAPH, Release
from dropweights.tasks.tiled_inference import check_answer_size, check_maps, segment
from dropweights.uncertainty.measures import Floats


class Predictor:
    """One version of one model. It is safe to share between threads.

    `model` is a name in `repository` (by default the bundled one) or a release's folder.
    Without `version` the newest is used. The release is verified as it loads.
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
        self._novelty = self.release.novelty()
        self._backend = backend or EmbeddedBackend(self.release.read(BOUND_GRAPH), device=device)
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
        check_maps(self.manifest, maps, samples)
        (answer,) = self._answer([self.prepare(image, frame)], samples, maps)
        if isinstance(answer, ImageError):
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
        check_maps(self.manifest, maps, samples)
        rule = self.manifest.preprocessing
        if length_hint(images) < FEWEST_IMAGES or not (lane := self.lane):
            for batch in prepare_batches(images, rule, frame, self.limits):
                yield from self._answer(batch, samples, maps)
            return

        def work(batch: list[ImageSource]) -> list[Prediction | ImageError]:
            inputs = [attempt(image, rule, frame, self.limits) for image in batch]
            return list(lane._answer(inputs, samples, maps))

        for answers in side_by_side(work, batches(images)):
            yield from answers

    @cached_property
    def lane(self) -> "Predictor | None":
        """The same model on its caller's thread alone, if batches gain by running side by side."""
        backend, rule = self._backend, self.manifest.preprocessing
        if rule.tiled or not isinstance(backend, EmbeddedBackend) or backend.gpu is not None:
            return None
        blank = np.zeros((1, rule.channels, rule.size, rule.size), np.uint8)
        if not lanes_pay(partial(backend.run, blank)):
            return None
        lane = copy(self)
        lane._backend = EmbeddedBackend(backend.graph, threads=1)
        return lane

    def prepare(self, image: ImageSource, frame: int | None = None) -> ModelInput:
        """The first stage: decode and resize."""
        return prepare(image, self.manifest.preprocessing, frame, self.limits)

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        """The second stage: all passes, from a backend that proves which weights it ran."""
        outputs = self._backend.run(pixels, timeout)
        if (outputs.fingerprint != self.manifest.fingerprint).any():
            raise ReleaseError(
                f"the backend holds other weights than {self.release}; give it the same release"
            )
        return outputs

    def decide(
        self, inputs: Sequence[ModelInput], outputs: Outputs, samples: Sequence[bool]
    ) -> list[Prediction]:
        """The third stage: measures and decisions."""
        assessment = assess_logits(self.manifest, outputs.logits)
        return self._predictions(inputs, assessment, outputs.features, samples)

    def segment(
        self, item: ModelInput, maps: Collection[MapName], run: Callable[[Pixels], Outputs]
    ) -> Prediction:
        """The second and third stages of a segmentation, which calls `run` for each tile."""
        check_answer_size(self.manifest, item.pixels, maps, self.limits)
        found = segment(run, self.manifest, item.pixels, maps)
        return self._predictions([item], assess_segmented(found), found.features, [False])[0]

    def check_canary(self) -> None:
        """Raise `ReleaseError` unless the backend reproduces the release's stored logits."""
        pixels, expected = self.release.canary()
        found = disagreement(self.run(pixels).logits, expected)
        if not found <= self.manifest.tolerance:
            raise ReleaseError(
                f"the backend does not reproduce {self.release}: its logits are off by "
                f"{found:.2g}, past the tolerance of {self.manifest.tolerance:.2g}"
            )

    def _answer(
        self, batch: Sequence[ModelInput | ImageError], samples: bool, maps: Collection[MapName]
    ) -> Iterator[Prediction | ImageError]:
        answers = self._outcomes([it for it in batch if isinstance(it, ModelInput)], samples, maps)
        return (next(answers) if isinstance(item, ModelInput) else item for item in batch)

    def _outcomes(
        self, inputs: Sequence[ModelInput], samples: bool, maps: Collection[MapName]
    ) -> Iterator[Prediction | ImageError]:
        if not self.manifest.segmenting:
            yield from self.decide(inputs, self.run(stack(inputs)), [samples] * len(inputs))
            return
        for item in inputs:
            try:
                yield self.segment(item, maps, self.run)
            except ImageError as error:
                yield error.with_traceback(None)

    def _predictions(
        self,
        inputs: Sequence[ModelInput],
        assessment: Assessment,
        features: Floats,
        samples: Sequence[bool],
    ) -> list[Prediction]:
        novelty, modalities = self._novelty.score(features), [item.modality for item in inputs]
        referrals = refer(self.manifest, assessment.scores, novelty, modalities)
        return predictions(self.manifest, assessment, referrals, samples)
