"""One `PredictSeries` call."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from dropweights.client.transport import Link
from dropweights.errors import DropweightsError
from dropweights.imaging.series.search import SeriesSource, one_series
from dropweights.imaging.series.stack import size_of, whole_files
from dropweights.imaging.sources import opened
from dropweights.limits import Limits
from dropweights.prediction import Prediction
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire

_MESSAGE_BYTES = 2**20
_VOXELS_PER_TIMEOUT = 2**22


def ask_about_series(
    link: Link, request: pb.PredictRequest, source: SeriesSource, limits: Limits
) -> Prediction:
    """Only the series' own files are sent, and only a message of them is in memory at a time."""
    series = one_series(source, limits)
    first = pb.PredictSeriesRequest(
        model=request.model,
        version=request.version,
        request_id=request.request_id,
        patient_id=request.patient_id,
        samples=request.samples,
        maps=request.maps,
        file_sizes=[size_of(file, limits) for file in series.sources],
        frame=series.slices[0].frame,
    )
    unread: list[DropweightsError] = []

    def messages() -> Iterator[pb.PredictSeriesRequest]:
        yield first
        try:
            for file in series.sources:
                with opened(file, whole_files(limits)) as stream:
                    while data := stream.read(min(_MESSAGE_BYTES, limits.max_bytes)):
                        yield pb.PredictSeriesRequest(data=data)
        except DropweightsError as error:  # gRPC would report it as a cancelled call.
            unread.append(error)

    def attempt(_: object, timeout: float, metadata: Any) -> pb.PredictSeriesResponse:
        timeout += link.timeout * (prod(series.shape) // _VOXELS_PER_TIMEOUT)
        return link.stub.PredictSeries(messages(), timeout=timeout, metadata=metadata)

    try:
        reply = link.call(attempt, None)
    except DropweightsError as error:
        raise (unread[0] if unread else error) from None
    return replace(wire.from_response(reply.response), series=series.name)
