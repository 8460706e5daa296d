from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dropweights import Client
from dropweights.inputs import stack
from tests.serving import serving
from tests.triton.changes import backend_for, editing_config
from tests.triton.real import until

DECODED = "dropweights_stage_duration_seconds_count"


@pytest.mark.parametrize("dynamic", [True, False])
def test_triton_batches_across_callers(triton, copy, predictor, images, dynamic):
    if not dynamic:
        with editing_config(copy / "shapes") as config:
            config.ClearField("dynamic_batching")
    triton.start(copy)
    flags = ("--repository", copy, "--triton", triton.address, "--max-batch", 1)
    with serving(*flags) as server, Client(server.address) as client:
        for sent in (32, 64):  # The first round opens the streams, each with its canary.
            before = triton.counts("shapes")
            # The callers arrive during a run, however fast this machine is.
            (hold := copy / "shapes" / "1" / "hold").touch()
            with ThreadPoolExecutor(32) as pool:
                answers = [pool.submit(client.predict, "shapes", image) for image in images[:32]]
                until(lambda n=sent: server.metric(DECODED, stage="decode") == n)
                hold.unlink()
        assert server.metric("dropweights_batch_size_sum") == 64
    rows, runs = np.subtract(triton.counts("shapes"), before)
    mean = rows / runs
    assert mean > 4 if dynamic else mean == 1
    for image, answer in zip(images, answers, strict=False):
        expected = predictor.predict(image).probabilities
        assert answer.result().probabilities == pytest.approx(expected, abs=1e-4)


def test_a_batch_above_the_limit_goes_in_parts(triton, copy, predictor, images):
    with editing_config(copy / "shapes") as config:
        config.max_batch_size = 6
        config.ClearField("model_warmup")
    pixels = stack([predictor.prepare(image) for image in images])
    with backend_for(predictor.release, triton.start(copy).address) as backend:
        found, expected = backend.run(pixels), predictor.run(pixels)
    until(lambda: triton.counts("shapes") == (41, 8))  # With the canary.
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-4)
    np.testing.assert_allclose(found.features, expected.features, atol=1e-4)
    np.testing.assert_array_equal(found.fingerprint, expected.fingerprint)
