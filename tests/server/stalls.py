"""Callers that stop sending or reading, each on a connection of its own."""

from contextlib import ExitStack
from threading import Event

import grpc

from dropweights.v1 import inference_pb2 as pb

METHODS = "/dropweights.v1.InferenceService/"
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
_SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


class Stalling(ExitStack):
    def __init__(self, address):
        super().__init__()
        self._address, self._over, self._calls = address, Event(), []
        self.callback(self._over.set)

    def upload(self):
        """A single call whose request never comes."""
        return self._keep(self._channel().stream_unary(f"{METHODS}Predict").future(self._then()))

    def stream(self, requests=()):
        """It sends these, and then neither sends nor reads."""
        messages = [pb.PredictStreamRequest(request=it).SerializeToString() for it in requests]
        method = self._channel().stream_stream(f"{METHODS}PredictStream")
        return self._keep(method(self._then(messages)))

    def unread_call(self, request):
        method = self._channel().unary_stream(f"{METHODS}Predict")
        return self._keep(method(pb.PredictRequest(**request).SerializeToString()))

    def _keep(self, call):
        self._calls.append(call)  # A call that is collected is cancelled.
        return call

    def _channel(self):
        return self.enter_context(grpc.insecure_channel(self._address, _OPTIONS + _SMALL_WINDOW))

    def _then(self, messages=()):
        yield from messages
        self._over.wait()
