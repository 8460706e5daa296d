"""Receiving the files of one `PredictSeries` call."""

from collections.abc import Awaitable, Callable, Collection
from io import BytesIO
from time import monotonic
from typing import cast

from dropweights.engine.core import Engine
from dropweights.engine.jobs import Request
from dropweights.errors import DeadlineError, ImageError, InputError
from dropweights.imaging.checks import check_bytes
from dropweights.imaging.series.stack import check_extent
from dropweights.limits import Limits
from dropweights.prediction import MapName
from dropweights.server.grpc.messages import parse
from dropweights.v1 import inference_pb2 as pb

Read = Callable[[], Awaitable[object]]


async def receive_series(read: Read, engine: Engine, limits: Limits, seconds: float) -> Request:
    """What the first message shows to be wrong is refused before any more is read.

    Bytes count towards admission as they arrive, so announcing a large series reserves nothing.
    """
    latest = monotonic() + seconds
    first = parse(pb.PredictSeriesRequest, await read())
    sizes = list(first.file_sizes)
    engine.models.find(first.model, first.version)
    if not sizes or not all(sizes):
        raise ImageError("the series has no file, or an empty one; list their sizes in file_sizes")
    check_extent(len(sizes), (), limits)
    check_bytes(total := sum(sizes), Limits(engine.admission.max_series_bytes), "the series")
    engine.admission.check_series(total)

    files, file, data, held = list[bytes](), BytesIO(), memoryview(first.data), 0
    try:
        while True:
            if held + len(data) > total:
                raise InputError("the call holds more data than its file_sizes add up to")
            engine.admission.check_series(len(data))
            engine.admission.hold(len(data))
            held += len(data)
            while data:
                data = data[file.write(data[: sizes[len(files)] - file.tell()]) :]
                if file.tell() == sizes[len(files)]:
                    files.append(file.getvalue())
                    file = BytesIO()
            if held == total:
                break
            if monotonic() > latest:
                raise DeadlineError(f"the series did not arrive within {seconds:g} s")
            if not isinstance(content := await read(), bytes):
                raise InputError("the call ended before all the data that file_sizes announced")
            data = memoryview(parse(pb.PredictSeriesRequest, content).data)
    finally:
        engine.admission.hold(-held)
    return Request(
        first.model,
        files,
        first.version,
        first.frame if first.HasField("frame") else None,
        first.samples,
        cast(Collection[MapName], first.maps[:]),
        first.request_id,
        first.patient_id,
    )
