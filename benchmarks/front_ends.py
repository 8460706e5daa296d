"""Our server beside LitServe and mosec, with one load generator, the same files and the same cores.

Each rival runs with one worker or one per core, whichever is faster. Servers take turns, and those
that wait are paused, since an idle one may poll.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import inputs, load, rival_servers
from benchmarks.harness import Row, at_least, race
from benchmarks.processes import family
from benchmarks.releases import trained
from dropweights import Predictor
from dropweights.cores import available_cores
from tests.serving import serving

BAAL, MOSEC = "LitServe around Baal", "mosec around our graph"
PILLOW = "mosec around our graph, with plain Pillow"
RIVALS = {
    BAAL: ("LitServe", "Baal"),
    "LitServe around our graph": ("LitServe", "graph"),
    MOSEC: ("mosec", "graph"),
    PILLOW: ("mosec", "Pillow"),
}
INT8 = "the batch call to an int8 release"
AGAINST_MOSEC = {load.BATCH: 1, load.HTTP: 0.9, load.SINGLE: 0.85}
MODEL = "paper-cnn"

Server = tuple[load.Target, int]


def rows() -> Iterator[Row]:
    files = [inputs.jpeg() for _ in range(200)]
    with trained(MODEL, "int8") as made, ExitStack() as stack:
        exact, lowered = made.repositories.values()
        predictor = Predictor(exact / MODEL)
        field: dict[str, Server] = {}
        for name, (server, around) in RIVALS.items():
            choices = {}
            for workers in {1, available_cores()}:
                rival = rival_servers.Rival(server, around, str(exact / MODEL), workers)
                choices[str(workers)] = stack.enter_context(_paused(rival_servers.running(rival)))
            trial = _rates(choices, files, rounds=3, seconds=1)
            best = max(trial, key=trial.__getitem__)
            field[name] = choices[best]
            yield Row(f"{MODEL}: {name}, workers", int(best))
        targets, pid = stack.enter_context(_paused(_ours(exact)))
        field |= {name: (target, pid) for name, target in targets.items()}
        targets, pid = stack.enter_context(_paused(_ours(lowered)))
        field[INT8] = targets[load.BATCH], pid

        expected = list(predictor.predict(files[0]).probabilities.values())
        for name in field.keys() - {BAAL, PILLOW, INT8}:
            with _awake(field[name][1]):
                np.testing.assert_allclose(load.ask(field[name][0], files[0]), expected, atol=1e-5)
        rates = _rates(field, files, rounds=5, seconds=2)

    for name, rate in rates.items():
        yield Row(f"{MODEL}: {name}, images/s", rate)
    many = list(files) * 5
    alone = len(many) / race({"": lambda: list(predictor.predict_many(many))})[""]
    yield Row(f"{MODEL}: the floor, predict_many with no server, images/s", alone)
    yield Row(f"{MODEL}: {load.BATCH} against {BAAL}, ×", rates[load.BATCH] / rates[BAAL])
    for name, target in AGAINST_MOSEC.items():
        yield at_least(f"{MODEL}: {name} against {MOSEC}, ×", rates[name] / rates[MOSEC], target)
    best = max(rates[INT8], rates[load.BATCH])
    yield at_least(f"{MODEL}: our fastest release against {PILLOW}, ×", best / rates[PILLOW], 1.5)


def _rates(
    field: Mapping[str, Server], files: Sequence[bytes], rounds: int, seconds: float
) -> dict[str, float]:
    """Images per second. The first round only warms each server up."""
    turns = defaultdict(list)
    for length in [0.3] + [seconds] * rounds:
        for name, (target, pid) in field.items():
            with _awake(pid):
                turns[name].append(load.drive(target, files, length))
    return {name: np.divide(*np.sum(taken[1:], axis=0)) for name, taken in turns.items()}


@contextmanager
def _ours(repository: Path) -> Iterator[tuple[dict[str, load.Target], int]]:
    with serving("--repository", repository, "--http-port", 0) as server:
        yield load.our_targets(server, MODEL), server.process.pid


@contextmanager
def _paused(starting: AbstractContextManager[tuple[Any, int]]) -> Iterator[tuple[Any, int]]:
    with starting as server:
        _set_running(server[1], False)
        try:
            yield server
        finally:
            _set_running(server[1], True)


@contextmanager
def _awake(pid: int) -> Iterator[None]:
    _set_running(pid, True)
    yield
    _set_running(pid, False)


def _set_running(pid: int, running: bool) -> None:
    for process in family(pid):
        (process.resume if running else process.suspend)()
