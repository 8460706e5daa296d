from itertools import count

import pytest

from tests.gateway.nodes import Pacs, gateway

_STUDIES = count(1000)


@pytest.fixture
def study():
    """A number that no other test's study has."""
    return next(_STUDIES)


@pytest.fixture(scope="session")
def session_pacs():
    with Pacs() as running:
        yield running


@pytest.fixture
def pacs(session_pacs):
    yield session_pacs
    session_pacs.status = lambda dataset: 0


@pytest.fixture(scope="session")
def spool(tmp_path_factory):
    return tmp_path_factory.mktemp("gateway") / "spool"


@pytest.fixture(scope="session")
def node(spool, repository, session_pacs):
    """A gateway that runs `shapes` itself, and takes images from the AE titles of the tests."""
    flags = ["--repository", repository, "--send", session_pacs.address, "--settle", 1]
    with gateway(spool, "--model", "shapes", "--calling-ae", "PACS,STORESCU", *flags) as running:
        yield running
