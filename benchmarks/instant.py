"""How many images one server process answers if its backend takes no time, as a GPU nearly does.

`python -m benchmarks.instant serve ...` is that server.
"""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

from benchmarks import inputs, load
from benchmarks.harness import Row, at_least, race
from benchmarks.releases import trained
from dropweights import Predictor, cli
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.protocol import Outputs
from dropweights.cores import available_cores
from dropweights.imaging.preprocessing import Pixels
from tests.serving import serving

MODEL = "paper-cnn"
COMMAND = [sys.executable, "-m", "benchmarks.instant"]


def rows() -> Iterator[Row]:
    files = [inputs.jpeg() for _ in range(1000)]
    with trained(MODEL) as made:
        repository = made.repositories["fp32"]
        predictor = Predictor(repository / MODEL)
        flags = "--repository", repository, "--http-port", 0, "--device", "cuda"
        with serving(*flags, program=COMMAND) as server:
            targets = load.our_targets(server, MODEL)
            calls = {name: partial(load.send_all, it, files) for name, it in targets.items()}
            times = race(calls | {"alone": partial(_decode, predictor, files)}, 5, rounds=5)
    alone = times.pop("alone")
    yield Row(f"{MODEL}: decoding alone, on every core, images/s", len(files) / alone)
    for name, seconds in times.items():
        yield Row(f"{MODEL} with an instant backend: {name}, images/s", len(files) / seconds)
    yield at_least(f"{load.BATCH} against decoding alone, share", alone / times[load.BATCH], 0.6)


def _decode(predictor: Predictor, files: Sequence[bytes]) -> None:
    def share(start: int) -> None:
        for file in files[start :: available_cores()]:
            predictor.prepare(file)

    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(share, range(available_cores())))


class _Instant(EmbeddedBackend):
    """Passes for a GPU, and repeats its first outputs for each batch size."""

    def __init__(self, graph: bytes, threads: None, device: str, weights: dict[str, bytes]) -> None:
        super().__init__(graph, threads, "cpu", weights)
        self.gpu, self._outputs = 0, dict[int, Outputs]()

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        if len(pixels) not in self._outputs:
            self._outputs[len(pixels)] = super().run(pixels)
        return self._outputs[len(pixels)]


if __name__ == "__main__":
    with patch("dropweights.predictor.EmbeddedBackend", _Instant):
        cli.main()
