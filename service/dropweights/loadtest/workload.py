"""The requests of a load test, read beforehand so that the disk is not measured."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dropweights.client.transport import Link
from dropweights.errors import DeadlineError, ImageError, InputError, OverloadedError
from dropweights.imaging.sources import opened
from dropweights.limits import Limits
from dropweights.v1 import inference_pb2 as pb

MAX_HELD_BYTES = 2**29


def read_requests(
    link: Link,
    template: pb.PredictRequest,
    files: Sequence[Path],
    on_skip: Callable[[Path, str], None],
) -> list[pb.PredictRequest]:
    """One request per file. A first call, not counted, raises what every call would fail with."""
    listing = link.call(link.stub.ListModels, pb.ListModelsRequest())
    # gRPC refuses a huge message with the status of overload, which would falsify the result.
    limits = Limits(max_bytes=listing.max_image_bytes)
    requests, held = [], 0
    for index, path in enumerate(files):
        if held >= MAX_HELD_BYTES:
            left = len(files) - index - 1
            on_skip(
                path, f"a test holds {held >> 20} MiB of files, so this and {left} more are unused"
            )
            break
        try:
            with opened(path, limits) as file:
                request = pb.PredictRequest(image=file.read())
        except ImageError as error:
            on_skip(path, str(error))
            continue
        request.MergeFrom(template)
        requests.append(request)
        held += request.ByteSize()
    if not requests:
        raise InputError("none of the files can be sent; see the reasons above")
    with suppress(ImageError, OverloadedError, DeadlineError):
        link.call(link.stub.Predict, requests[0])
    return requests
