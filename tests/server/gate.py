"""Holding runs at a gate, and reading a server's queue, so that no test depends on speed."""

from io import BytesIO
from threading import Semaphore

from PIL import Image

from dropweights import Predictor
from dropweights.v1 import inference_pb2 as pb
from tests.triton.real import until

COUNT = "dropweights_request_duration_seconds_count"


class Gate:
    """Holds calls to a method of `Predictor`, each until it gets a pass."""

    def __init__(self, monkeypatch, method, holds):
        self.passes, self.arrived, original = Semaphore(0), [], getattr(Predictor, method)

        def held(predictor, first, *rest):
            if holds(first):
                self.arrived.append(first)
                assert self.passes.acquire(timeout=60)
            return original(predictor, first, *rest)

        monkeypatch.setattr(Predictor, method, held)

    def open(self):
        self.passes.release(10_000)


def send(client, image, model="shapes", timeout=60, **fields):
    request = pb.PredictRequest(model=model, image=image, **fields)
    return client.link.stub.Predict.future(request, timeout=timeout)


def pending(server):
    return server.metric("dropweights_pending_requests")


def decoded(server):
    return server.metric("dropweights_stage_duration_seconds_count", stage="decode")


def empties(server):
    until(lambda: pending(server) == server.metric("dropweights_pending_bytes") == 0)


def png(side):
    file = BytesIO()
    Image.linear_gradient("L").resize((side, side)).save(file, "PNG")
    return file.getvalue()
