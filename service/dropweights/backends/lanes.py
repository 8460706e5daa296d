"""Running a light model's batches side by side, each on one core.

One run on every core answers a lone image soonest. Given many, its threads keep waiting for each
other, and for the decoding and the measures between runs.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.protocol import Backend
from dropweights.cores import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

LIGHT_BYTES = 64 * 2**20
"""Of a model's graph and weights. Lanes take a second copy, which a larger model does not repay."""
FEWEST_IMAGES = 500
"""That repay loading the second copy."""


def lane_of(backend: Backend) -> EmbeddedBackend | None:
    """The same graph on its caller's thread alone, if batches gain by running side by side."""
    if not isinstance(backend, EmbeddedBackend) or backend.gpu is not None:
        return None
    size = len(backend.graph) + sum(map(len, (backend.external_data or {}).values()))
    if available_cores() == 1 or size > LIGHT_BYTES:
        return None
    return EmbeddedBackend(backend.graph, threads=1, external_data=backend.external_data)


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Unlike `Executor.map`, it draws only one item more than it has lanes."""
    lanes = available_cores()
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(lanes) as pool:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > lanes:
                yield started.popleft().result()
        yield from (future.result() for future in started)
