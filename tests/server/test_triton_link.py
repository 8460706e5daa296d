"""TLS to the real Triton."""

import shutil
from contextlib import closing, suppress

import numpy as np
import pytest

from dropweights import Client
from dropweights.backends.triton import TritonBackend
from dropweights.errors import UnavailableError
from dropweights.release.backend_check import BackendCheck
from tests.requirements import missing
from tests.server.rig import Authority, embedded
from tests.server.test_life_cycle import add_version, reload
from tests.serving import serving
from tests.triton.install import INSTALLED
from tests.triton.real import Triton, until


@pytest.fixture
def triton():
    if not INSTALLED.exists():
        missing("needs the real Triton server; run `make install-triton`")
    with Triton() as server:
        yield server


def ready(backend):
    with suppress(UnavailableError):
        return backend.check_ready() is None
    return False


def test_mutual_tls_with_a_renewed_certificate(triton, repository, predictor, images, tmp_path):
    site = Authority(tmp_path / "site")
    address = f"localhost:{triton.port}"  # Replicas are called by address, and verified by name.
    its, ours = site.issue("localhost"), site.issue("front.example")
    stale = Authority(tmp_path / "other").issue("front.example")
    check = BackendCheck(predictor.release)
    trusted = TritonBackend(address, "shapes", 1, check, ca=site.ca, **ours)
    triton._ready = lambda: ready(trusted)
    flags = ["--grpc-use-ssl=1", "--grpc-use-ssl-mutual=1", f"--grpc-root-cert={site.ca}"]
    flags += [f"--grpc-server-cert={its['cert']}", f"--grpc-server-key={its['key']}"]
    with closing(trusted):
        triton.start(repository, *flags)
    link = {"triton_ca": site.ca, "triton_cert": stale["cert"], "triton_key": stale["key"]}
    with (
        embedded(repository=repository, triton=address, **link) as server,
        Client(server.address, retries=0) as client,
    ):
        with pytest.raises(UnavailableError, match="Triton"):
            client.predict("shapes", images[0])
        for name, path in stale.items():
            shutil.copy(ours[name], path)
        until(lambda: server.metric("dropweights_ready"))
        found = client.predict("shapes", images[0]).novelty
    np.testing.assert_allclose(found, predictor.predict(images[0]).novelty, atol=1e-4)


def test_a_version_is_swapped_in_only_once_triton_has_it(triton, repository, images, tmp_path):
    copy = shutil.copytree(repository, tmp_path / "repository")
    triton.start(copy, "--model-control-mode=explicit", "--load-model=shapes")
    with (
        serving("--repository", copy, "--triton", triton.address) as server,
        Client(server.address) as client,
    ):
        add_version(copy)
        reload(server, "failed")
        assert client.predict("shapes", images[0]).version == 1
        triton.client.load_model("shapes", client_timeout=60)
        reload(server, "ok")
        assert client.predict("shapes", images[0]).version == 2
