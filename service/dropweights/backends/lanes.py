"""Running a light model's batches side by side, each on one core.

One run on every core answers a lone image soonest. Given many, its threads keep waiting for each
other, and for the decoding and the measures between runs.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from time import thread_time
from timeit import timeit
from typing import TypeVar

from dropweights.cores import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

LIGHT_CORE_SECONDS = 0.02
"""Per image. Beside a heavier model the rest hardly counts, and a second copy of it is large."""
FEWEST_IMAGES = 500
"""That repay loading the second copy."""
_BUSY_CORES = 8
"""The most that one image of a light model keeps busy."""
_ATTEMPTS = 3


def lanes_pay(run_one_image: Callable[[], object]) -> bool:
    """By this thread's own CPU time, since a reloading server is busy with other things too."""
    cores = min(available_cores(), _BUSY_CORES)
    times = (timeit(run_one_image, timer=thread_time, number=1) for _ in range(_ATTEMPTS))
    return cores > 1 and any(seconds * cores < LIGHT_CORE_SECONDS for seconds in times)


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
