import pytest

from tests.deploy.chart import OWN_MODELS, render
from tests.deploy.node import Pod
from tests.requirements import need_program


@pytest.fixture(scope="session", autouse=True)
def programs():
    """Without the programs of `.ci/programs`, nothing here trains, builds or downloads."""
    need_program("helm")
    need_program("kube-apiserver")


@pytest.fixture(scope="session")
def claim(repository, tmp_path_factory):
    """A volume with the repository where the chart looks by default."""
    folder = tmp_path_factory.mktemp("claim")
    (folder / "lost+found").mkdir()
    (folder / "model_repository").symlink_to(repository)
    return folder


@pytest.fixture(scope="session")
def rendered():
    return render(models=OWN_MODELS, settings={"maxBytes": 2**26}, service={"httpPort": 443})


@pytest.fixture(scope="session")
def frontend(rendered, claim, tmp_path_factory):
    """A running front end with the chart's own certificate and token."""
    pod = Pod(rendered, "frontend", tmp_path_factory.mktemp("frontend"), claim)
    with pod.serving():
        pod.address = f"127.0.0.1:{pod.port('api')}"
        pod.ca, pod.token = pod.folder / "tls" / "ca.crt", pod.folder / "tokens" / "token"
        yield pod
