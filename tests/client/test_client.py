import os
import shutil
import socket

import numpy as np
import pytest
from PIL import Image

from dropweights import Client, Prediction
from dropweights.errors import (
    ImageError,
    ImageTooLargeError,
    InputError,
    ReleaseError,
    UnavailableError,
    UnknownModelError,
)
from dropweights.release.repository import find_release
from tests.release.test_releases import write_again
from tests.serving import serving


@pytest.mark.parametrize("dtype", ["u1", ">u2", "<i4", "f4", "?"])
def test_arrays_travel_exactly(client, predictor, images, dtype):
    array = (np.asarray(Image.open(images[0])) // 64).astype(dtype).T[:40]
    assert client.predict("shapes", array) == predictor.predict(array)


def test_a_file_past_grpcs_default_limit_is_answered(client, predictor, images, tmp_path):
    Image.open(images[0]).resize((2400, 2400)).save(tmp_path / "large.bmp")
    assert (tmp_path / "large.bmp").stat().st_size > 5 * 2**20
    assert client.predict("shapes", tmp_path / "large.bmp") == predictor.predict(
        tmp_path / "large.bmp"
    )


def test_a_stream_keeps_its_order_around_bad_images(client, predictor, images):
    sources = [item for path in images * 3 for item in (path, b"", path.with_suffix(".gone"))]
    remote, local = client.predict_many("shapes", sources), predictor.predict_many(sources)
    for found, expected in zip(remote, local, strict=True):
        assert type(found) is type(expected)
        if isinstance(expected, Prediction):
            assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
        else:
            assert str(found) == str(expected)


def test_errors_keep_their_type(client, images):
    with pytest.raises(ImageError, match="empty"):
        client.predict("shapes", b"")
    with pytest.raises(UnknownModelError, match="shapes"):
        list(client.predict_many("shape", images))


def test_an_abandoned_stream_harms_nothing(client, images):
    for _ in range(40):
        answers = client.predict_many("shapes", images * 10)
        assert next(answers).version == 1
        answers.close()
    assert client.predict("shapes", images[0]).version == 1


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "GRPC://127.0.0.1:1", "1", ":1", ""])
def test_what_is_not_an_address_is_refused_at_once(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        Client(address)


def test_one_path_is_not_many_images(client, predictor, images):
    for one in (images[0], str(images[0]), images[0].read_bytes()):
        for answers in (client.predict_many("shapes", one), predictor.predict_many(one)):
            with pytest.raises(InputError, match="several images"):
                next(answers)


def test_an_absent_server_is_unavailable(images):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with Client(address, timeout=1) as client, pytest.raises(UnavailableError, match=address):
            client.predict("shapes", images[0])


def test_versions_and_the_servers_own_limit(repository, images, tmp_path):
    copy = shutil.copytree(repository, tmp_path / "repository")
    for _ in range(2):
        write_again(find_release("shapes", repository=copy), copy)
    (copy / "shapes" / "1" / "bound.onnx").write_bytes(b"")
    variables = {"DROPWEIGHTS_REPOSITORY": str(copy), "DROPWEIGHTS_MAX_BYTES": "10000"}
    with serving(env=os.environ | variables) as server, Client(server.address) as client:
        assert client.predict("shapes", images[0]).version == 3
        assert client.predict("shapes", images[0], version=2).version == 2
        with pytest.raises(ReleaseError, match="damaged"):
            client.predict("shapes", images[0], version=1)
        large, good = client.predict_many("shapes", [bytes(5 * 2**20), images[0]])
        assert isinstance(large, ImageTooLargeError)
        assert isinstance(good, Prediction)
