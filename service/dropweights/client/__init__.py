"""The Python client of a running server."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Self

import numpy as np

from dropweights.client.transport import Link, Stream
from dropweights.credentials import File
from dropweights.errors import DropweightsError, ImageError, InputError, UnknownModelError
from dropweights.imaging.checks import check_bytes
from dropweights.imaging.sources import FrameOf, ImageSource, check_several, opened
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Prediction
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

if TYPE_CHECKING:
    from dropweights.imaging.series.search import SeriesSource

STREAM_WINDOW = 64
"""The most images of one stream that await their answer."""


class Client:
    """A connection to `HOST:PORT`. It is safe to share between threads.

    `ca` is the PEM file of the server's certificate authority, and enables TLS.
    `cert` and `key` are this caller's own, and `token` is a bearer token.
    `timeout` is the seconds allowed for a single call with its retries, and for a stream's server
    to stay silent. A call is repeated until then while the server is unavailable, and a few times
    while it is overloaded. `retries` puts a limit on the number of repeats in both cases.
    A series gets one more `timeout` for each four million voxels.
    """

    def __init__(
        self,
        address: str,
        *,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        token: str | None = None,
        timeout: float = 60,
        retries: int | None = None,
    ) -> None:
        self.address = address
        self.link = Link(
            address, ca=ca, cert=cert, key=key, token=token, timeout=timeout, retries=retries
        )
        self._known_limits: Limits | None = None

    def predict(
        self,
        model: str,
        image: ImageSource,
        *,
        version: int | None = None,
        frame: int | None = None,
        samples: bool = False,
        maps: Collection[MapName] = (),
        request_id: str = "",
        patient_id: str = "",
    ) -> Prediction:
        """Answer for a path, a file's bytes or an array, or raise a `DropweightsError`."""
        request = wire.to_request(model, version, frame, samples, maps)
        request.request_id, request.patient_id = request_id, patient_id
        self._attach(image, request)
        return wire.from_response(self.link.call(self.link.stub.Predict, request))

    def predict_many(
        self,
        model: str,
        images: Iterable[ImageSource],
        *,
        version: int | None = None,
        frame: int | None = None,
        samples: bool = False,
        maps: Collection[MapName] = (),
        patient_id: str = "",
    ) -> Iterator[Prediction | DropweightsError]:
        """Answer lazily and in order. A bad image yields its error, and the rest go on."""
        check_several(images)
        template = wire.to_request(model, version, frame, samples, maps)
        template.patient_id = patient_id
        limit = self._limits.max_bytes
        # The size of each image that was sent, or the error of one that could not be.
        waiting: deque[int | ImageError] = deque()
        held = 0

        def receive() -> Prediction | DropweightsError:
            nonlocal held
            oldest = waiting.popleft()
            if isinstance(oldest, ImageError):
                return oldest
            held -= oldest
            outcome = stream.receive()
            if isinstance(outcome, DropweightsError):
                return _about_one_image(outcome)
            return wire.from_response(outcome)

        with closing(Stream(self.link, limit)) as stream:
            for image in images:
                message = pb.PredictBatchRequest(requests=[template])
                try:
                    size = self._attach(image, message.requests[0])
                except ImageError as error:
                    waiting.append(error)
                else:
                    stream.send(message)
                    waiting.append(size)
                    held += size
                while len(waiting) >= STREAM_WINDOW or held > limit:
                    yield receive()
            stream.flush()
            while waiting:
                yield receive()

    def predict_series(
        self,
        model: str,
        source: "SeriesSource",
        *,
        version: int | None = None,
        samples: bool = False,
        maps: Collection[MapName] = (),
        request_id: str = "",
        patient_id: str = "",
    ) -> Prediction:
        """One answer for a series' folder or files, or for a multi-frame or NIfTI file."""
        from dropweights.client.series import ask_about_series

        request = wire.to_request(model, version, None, samples, maps)
        request.request_id, request.patient_id = request_id, patient_id
        return ask_about_series(self.link, request, source, self._limits)

    def models(self) -> list[pb.Model]:
        """The models that the server has."""
        return list(self._listing().models)

    def close(self) -> None:
        self.link.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _listing(self) -> pb.ListModelsResponse:
        return self.link.call(self.link.stub.ListModels, pb.ListModelsRequest())

    @property
    def _limits(self) -> Limits:
        # Python 3.11's `cached_property` has one lock for all instances, which a hung server holds.
        if self._known_limits is None:
            listing = self._listing()
            self._known_limits = Limits(
                max_bytes=listing.max_image_bytes,
                max_series_bytes=max(listing.max_series_bytes, DEFAULT_LIMITS.max_series_bytes),
                max_voxels=listing.max_voxels,
                max_slices=listing.max_slices,
            )
        return self._known_limits

    def _attach(self, image: ImageSource, request: pb.PredictRequest) -> int:
        """Put the image in the request, and return its size in bytes."""
        limits = self._limits
        if isinstance(image, np.ndarray):
            check_bytes(image.nbytes, limits)
            request.pixels.CopyFrom(wire.to_raw_pixels(image))
            return image.nbytes
        if isinstance(image, FrameOf):
            image, request.frame = image
        with opened(image, limits) as file:
            request.image = content = file.read()
        return len(content)


def _about_one_image(error: DropweightsError) -> DropweightsError:
    """Raise a failure that every image of the stream would share, as `Predictor` does."""
    if isinstance(error, UnknownModelError | InputError):
        raise error
    return error
