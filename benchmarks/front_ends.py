"""Our server beside LitServe and mosec, with one load generator, the same files and the same cores.

Each rival runs with one worker or one per core, whichever is faster. Servers take turns, and those
that wait are paused, since an idle one may poll.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs, load, rival_servers
from benchmarks.harness import Row, at_least, race
from benchmarks.processes import command, family
from dropweights import Predictor
from dropweights.cores import available_cores
from tests.serving import serving

BAAL = "LitServe around Baal"
RIVALS = {
    BAAL: ("LitServe", "Baal"),
    "LitServe around our graph": ("LitServe", "graph"),
    "mosec around our graph": ("mosec", "graph"),
}
OURS, STREAMS, INT8 = "ours", "ours, in streams", "ours, with an int8 release"

Server = tuple[load.Target, int]


def rows() -> Iterator[Row]:
    files = [inputs.jpeg() for _ in range(200)]
    with TemporaryDirectory() as scratch:
        data = inputs.labelled(Path(scratch, "data"), 400)
        for model in ("paper-cnn", "small-cnn"):
            run, exact, lowered = (Path(scratch, model, it) for it in ("run", "fp32", "int8"))
            command("train", model, "--data", data, "--out", run, "--epochs", 4)
            for repository in (exact, lowered):
                command("export", run, "--to", repository, "--precision", repository.name)
            yield from _compare(model, exact, lowered, files)


def _compare(model: str, exact: Path, lowered: Path, files: Sequence[bytes]) -> Iterator[Row]:
    predictor = Predictor(exact / model)
    expected = list(predictor.predict(files[0]).probabilities.values())
    with ExitStack() as stack:
        field: dict[str, Server] = {}
        for name, (server, around) in RIVALS.items():
            choices = {}
            for workers in {1, available_cores()}:
                rival = rival_servers.Rival(server, around, str(exact / model), workers)
                choices[str(workers)] = stack.enter_context(_paused(rival_servers.running(rival)))
            trial = _rates(choices, files, rounds=3, seconds=1.5)
            best = max(trial, key=trial.__getitem__)
            field[name] = choices[best]
            yield Row(f"{model}: {name}, workers", int(best))
        field[OURS] = _, pid = stack.enter_context(_paused(_ours(exact, model)))
        field[STREAMS] = load.stream_target(field[OURS][0], model), pid
        field[INT8] = stack.enter_context(_paused(_ours(lowered, model)))
        for name in field.keys() - {BAAL, STREAMS, INT8}:
            with _awake(field[name][1]):
                np.testing.assert_allclose(load.ask(field[name][0], files[0]), expected, atol=1e-5)
        rates = _rates(field, files, rounds=5, seconds=2)

    for name, rate in rates.items():
        yield Row(f"{model}: {name}, images/s", rate)
    many = list(files) * 5
    alone = len(many) / race({"": lambda: list(predictor.predict_many(many))})[""]
    yield Row(f"{model}: the floor, predict_many with no server, images/s", alone)
    around_ours = max(rates[name] for name in RIVALS if name != BAAL)
    yield at_least(f"{model}: ours against {BAAL}, ×", rates[OURS] / rates[BAAL], 10)
    yield Row(f"{model}: {INT8}, against {BAAL} in fp32, ×", rates[INT8] / rates[BAAL])
    title = f"{model}: ours against the faster server around our graph, ×"
    yield at_least(title, rates[OURS] / around_ours, 1.2)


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
def _ours(repository: Path, model: str) -> Iterator[Server]:
    with serving("--repository", repository) as server:
        yield load.grpc_target(server.address, model), server.process.pid


@contextmanager
def _paused(starting: AbstractContextManager[Server]) -> Iterator[Server]:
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
