"""Batches that cannot be answered in full. The release is a stored one, so nothing is trained."""

from pathlib import Path

import grpc
import pytest

from dropweights import Client
from dropweights.v1 import inference_pb2 as pb
from tests.server.gate import empties, png
from tests.server.rig import embedded
from tests.server.stalls import METHODS

GOOD = pb.PredictBatchRequest(requests=[{"model": "shapes", "image": png(32)}]).SerializeToString()
EMPTY = b"\n\x00"


@pytest.fixture(scope="module")
def small_server():
    stored = Path(__file__).parents[1] / "stored" / "releases-1"
    with embedded(repository=stored, max_pending_bytes=100_000) as running:
        yield running


def until_it_fails(server, messages):
    replies = []
    with Client(server.address) as client:
        call = client.link.channel.stream_stream(f"{METHODS}PredictBatch")
        with pytest.raises(grpc.RpcError) as caught:
            replies.extend(call(iter(messages), timeout=60))
    empties(server)
    return pb.PredictBatchResponse.FromString(b"".join(replies)).outcomes, caught.value


@pytest.mark.parametrize(
    "tail",
    [b"\n", b"\n\x05ab", b"\x12\x00", b"\n" + b"\xff" * 9 + b"\x01", b"\n\x03\n\x01\xff" + GOOD],
    ids=["no length", "short", "another field", "huge length", "not UTF-8"],
)
def test_no_outcome_follows_the_damage_in_a_batch(small_server, tail):
    (good,), error = until_it_fails(small_server, [GOOD + tail, GOOD])
    assert good.response.model == "shapes"
    assert error.code().name == "INVALID_ARGUMENT"
    assert "not a PredictBatchRequest" in error.details()


def test_a_batch_without_room_to_wait_piles_up_few_refusals(small_server):
    outcomes, error = until_it_fails(small_server, [GOOD + EMPTY * 60_000])
    assert outcomes[0].response.model == "shapes"
    assert len(outcomes) < 2000
    assert outcomes[-1].failure.reason == "OVERLOADED"
    assert error.code().name == "RESOURCE_EXHAUSTED"
