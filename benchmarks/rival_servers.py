"""LitServe and mosec with batching on, around Baal or around our bound graph.

All get the file as the body, and compute the measures with our code. They decode with our code
too, so that only the server and the model differ, except for the one that is around `Pillow`.
"""

import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from io import BytesIO
from tempfile import TemporaryFile
from typing import Annotated, Any

import litserve
import mosec
import numpy as np
import psutil
import pycurl
from fastapi import Body
from PIL import Image
from pydantic_core import from_json, to_json, to_jsonable_python

from benchmarks.inputs import jpeg
from benchmarks.load import Target, ask, http_target
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.protocol import Outputs
from dropweights.cores import available_cores
from dropweights.inputs import ModelInput
from dropweights.prediction import Prediction
from dropweights.predictor import Predictor
from dropweights.release.repository import find_release
from dropweights.release.store import BOUND_GRAPH
from tests.triton.real import until

BATCH = 16
WAIT_MS = 10
"""For a batch to fill. It is mosec's default, and under this load a batch is full at once."""
_VARIABLE = "RIVAL"


@dataclass(frozen=True)
class Rival:
    """`workers` processes share the cores equally."""

    server: str
    around: str
    model: str
    workers: int

    @property
    def threads(self) -> int:
        return available_cores() // self.workers


@contextmanager
def running(rival: Rival) -> Iterator[tuple[Target, int]]:
    """Its address and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    target = http_target(f"http://127.0.0.1:{port}/predict")
    settings = {_VARIABLE: to_json(asdict(rival)).decode(), "OMP_NUM_THREADS": str(rival.threads)}
    command = [sys.executable, "-m", __name__, "--address", "127.0.0.1", "--port", port]

    def answers() -> object:
        with suppress(pycurl.error):
            return ask(target, jpeg())

    with (
        TemporaryFile("w+") as log,
        psutil.Popen(command, env=os.environ | settings, stdout=log, stderr=log) as it,
    ):
        try:
            until(answers, 120)
            yield target, it.pid
        except BaseException:
            log.seek(0)
            sys.stderr.write(log.read()[-4000:])
            raise
        finally:
            for process in [it, *it.children(recursive=True)]:
                process.kill()


class _Model:
    def __init__(self) -> None:
        rival = _this()
        release = find_release(rival.model)
        backend = EmbeddedBackend(release.graph(BOUND_GRAPH), rival.threads)
        self.predictor = Predictor(release, backend=backend)
        self._run = self._baal() if rival.around == "Baal" else self.predictor.run
        self._prepare = self._with_pillow if rival.around == "Pillow" else self.predictor.prepare

    def __call__(self, files: Sequence[bytes]) -> list[Prediction]:
        inputs = [self._prepare(file) for file in files]
        return self.predictor.answer(inputs, [False] * len(inputs), run=self._run)

    def _with_pillow(self, file: bytes) -> ModelInput:
        rule = self.predictor.manifest.preprocessing
        image = Image.open(BytesIO(file)).convert("L" if rule.channels == 1 else "RGB")
        resized = image.resize((rule.size, rule.size), Image.Resampling.BILINEAR)
        return ModelInput(np.atleast_3d(resized).transpose(2, 0, 1))

    def _baal(self) -> Any:
        """The same architecture, in its faster layout. It is spared the novelty features."""
        import torch

        from benchmarks import libraries
        from benchmarks.contenders import check_passes
        from benchmarks.subjects import built_in, fastest

        subject = built_in(self.predictor.manifest.name)
        forms = libraries.baal(subject)
        sample = forms[fastest(subject, BATCH, forms)]
        check_passes("Baal", sample(subject.pixels(2)), subject)
        stored = self.predictor.run(self.predictor.release.canary()[0])

        def run(pixels: Any) -> Outputs:
            features = np.repeat(stored.features, len(pixels), axis=0)
            return Outputs(sample(torch.from_numpy(pixels)).numpy(), features, stored.fingerprint)

        return run


class _LitApi(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = _Model()

    def decode_request(self, request: Annotated[bytes, Body()]) -> bytes:
        return request

    def predict(self, files: list[bytes]) -> list[Prediction]:
        return self.model(files)

    def encode_response(self, answer: Prediction) -> Any:
        return to_jsonable_python(answer)


class _MosecWorker(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.model = _Model()

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, files: list[bytes]) -> list[Prediction]:
        return self.model(files)

    def serialize(self, answer: Prediction) -> bytes:
        return to_json(answer)


def _this() -> Rival:
    return Rival(**from_json(os.environ[_VARIABLE]))


def _serve(rival: Rival) -> None:
    if rival.server == "mosec":
        server = mosec.Server()
        server.append_worker(_MosecWorker, rival.workers, BATCH, WAIT_MS, route="/predict")
        return server.run()
    api = _LitApi(max_batch_size=BATCH, batch_timeout=WAIT_MS / 1000)
    lit = litserve.LitServer(api, "cpu", workers_per_device=rival.workers, fast_queue=True)
    return lit.run("127.0.0.1", sys.argv[-1], log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    _serve(_this())
