import math
from contextlib import ExitStack

import pytest

from dropweights import Client
from dropweights.backends import lanes
from dropweights.engine import versions
from tests.server.gate import Gate
from tests.server.rig import embedded


@pytest.fixture
def start(repository, monkeypatch):
    with ExitStack() as stack:

        def started(method="run", holds=lambda _: True, cores=1, light_below=math.inf, **settings):
            monkeypatch.setattr(lanes, "LIGHT_BYTES", light_below)
            monkeypatch.setattr(lanes, "available_cores", lambda: cores)
            monkeypatch.setattr(versions, "available_cores", lambda: cores)
            server = stack.enter_context(embedded(**{"repository": repository} | settings))
            client = stack.enter_context(Client(server.address, retries=0))
            gate = Gate(monkeypatch, method, holds)
            stack.callback(gate.open)
            return server, client, gate

        yield started
