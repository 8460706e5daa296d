"""One image on its way through the server."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dropweights.engine.admission import Ticket
from dropweights.engine.batching import Batcher
from dropweights.engine.versions import ServedVersion
from dropweights.errors import DropweightsError
from dropweights.inputs import ModelInput
from dropweights.v1 import inference_pb2 as pb

Outcome = pb.PredictResponse | DropweightsError


@dataclass(slots=True)
class Call:
    """What the images of one call share. `caller` is for the audit, and `trace` for spans."""

    method: str
    bulk: bool
    deadline: float | None
    caller: dict[str, str | None] | None
    trace: dict[str, str] | None


@dataclass(slots=True, eq=False)
class Job:
    """Times are monotonic. `size` is its message's, and `queue` is where it last went to wait."""

    request: pb.PredictRequest
    call: Call
    served: ServedVersion
    ticket: Ticket
    future: asyncio.Future[Outcome]
    received: float
    size: int
    queue: "Batcher[Job] | None" = None
    had_its_turn: bool = False
    decoding: float = 0
    digest: str = ""
    input: ModelInput = field(init=False)

    @property
    def decoded(self) -> bool:
        return hasattr(self, "input")

    def wait_in(self, queue: "Batcher[Job]", first: bool = False) -> None:
        self.queue = queue
        queue.put(self, self.call.bulk, first)

    def let_go(self) -> None:
        """Free the image, since the answer may wait long for a slow reader."""
        del self.request
        if self.decoded:
            del self.input


Finish = Callable[[list[Job], Sequence[Outcome | None]], None]
"""Hands outcomes back from any thread. None is for a job that nobody waits for."""
