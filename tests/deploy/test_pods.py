"""What the chart renders, and what the Dockerfile installs, start real servers."""

import os
import shutil
import signal
import sysconfig
from base64 import b64decode
from contextlib import contextmanager

import grpc
import pytest
from tritonclient.grpc.service_pb2 import ServerLiveRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from dropweights import Client
from dropweights.credentials import read_tls
from dropweights.errors import CredentialsError, UnavailableError
from dropweights.release.repository import model_folders
from tests.deploy.chart import OWN_MODELS, admitted, render, run
from tests.deploy.image import PREFIX, build, described
from tests.deploy.node import Pod, started
from tests.requirements import missing
from tests.triton import install
from tests.triton.real import until

ON_THE_CPU = {"enabled": True, "resources": {"limits": {"nvidia.com/gpu": None}}}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image"))


@contextmanager
def triton_serving(pod):
    if not install.INSTALLED.exists():
        missing("needs the real Triton server; run `make install-triton`")
    for container in pod.spec.get("initContainers", []):
        pod.complete(container).check_returncode()
    (program, *flags), environment = pod.process(pod.container)
    flags += ["--grpc-address=127.0.0.1", "--metrics-address=127.0.0.1"]
    flags += [f"--backend-directory={install.SERVER / 'backends'}"]
    environment["PATH"] = f"{install.HOME / 'bin'}:{os.defpath}"
    environment["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    command = [install.SERVER / "bin" / program, *flags]
    with started(command, lambda: pod.passes("startupProbe"), pod.log, env=environment) as process:
        try:
            yield f"127.0.0.1:{pod.port('grpc')}"
        finally:
            process.terminate()  # So that it removes its shared memory.
            process.wait(60)


def helm_test(objects, frontend, folder, image=None):
    pod = Pod(objects, "test", folder / "test", image=image)
    return pod.complete(SERVER=f"127.0.0.1:{frontend.port('api')}")


def test_the_default_front_end_passes_its_probes_and_helm_test(rendered, frontend, tmp_path):
    assert frontend.passes("readinessProbe")
    assert frontend.passes("livenessProbe")
    done = helm_test(rendered, frontend, tmp_path)
    assert "shapes v1 answers" in done.stdout, done.stderr
    until(lambda: "helm-test" in frontend.log.read_text())
    assert frontend.token.read_text() not in frontend.log.read_text()


def test_the_http_port_has_the_same_tls_and_token(rendered, frontend):
    exposed = rendered.one("Service", "dropweights")["spec"]["ports"][-1]
    assert exposed["port"] == 443
    assert admitted(rendered, {}, rendered.pod("frontend")["metadata"]["labels"], 8443)
    url = f"https://127.0.0.1:{frontend.port(exposed['targetPort'])}/v1/models"
    curl = ["curl", "--silent", "--noproxy", "*", "--cacert", frontend.ca, url]
    assert "UNAUTHENTICATED" in run(*curl)
    assert "shapes" in run(*curl, "--oauth2-bearer", frontend.token.read_text())


def test_the_default_front_end_needs_tls_and_the_token(frontend):
    with Client(frontend.address, retries=0) as client, pytest.raises(UnavailableError):
        client.models()
    with Client(frontend.address, ca=frontend.ca) as client, pytest.raises(CredentialsError):
        client.models()


def test_without_models_nothing_is_served(tmp_path):
    done = Pod(render(), "frontend", tmp_path).complete()
    assert done.returncode == 1
    assert "holds no release" in done.stderr


def test_own_secrets_mutual_tls_and_a_stop(claim, tmp_path):
    # Another release's Secrets play the operator's.
    own = render("own", triton={"enabled": True}).of("Secret")
    objects = render(
        models=OWN_MODELS,
        tls={"existingSecret": "own-dropweights-tls", "clientCASecret": "triton-client"},
        auth={"existingSecret": "own-dropweights-tokens"},
        test={"clientSecret": "triton-client"},
        settings={"drainDelay": 3},
    )
    assert not objects.of("Secret")
    objects += own
    pod = Pod(objects, "frontend", tmp_path / "frontend", claim)
    token = b64decode(objects.one("Secret", "tokens")["data"]["token"]).decode()
    with pod.serving() as process:
        done = helm_test(objects, pod, tmp_path)
        assert "shapes v1 answers" in done.stdout, done.stderr
        address, ca = f"127.0.0.1:{pod.port('api')}", pod.folder / "tls" / "ca.crt"
        with (
            Client(address, ca=ca, token=token, retries=0) as client,
            pytest.raises(UnavailableError),
        ):
            client.models()

        process.send_signal(signal.SIGTERM)
        until(lambda: not pod.passes("readinessProbe"))
        assert process.wait(pod.spec["terminationGracePeriodSeconds"]) == 0


def test_the_image_has_no_pytorch_and_no_root(image):
    installed = {it.name.split("-")[0] for it in image.places[PREFIX].glob("lib/*/*/*.dist-info")}
    assert "onnxruntime" in installed
    assert "torch" not in installed
    assert int(described().user.split(":")[0]) > 0


def test_the_image_serves_the_demonstration_through_triton(image, tmp_path):
    objects = render(demo=True, triton=ON_THE_CPU)
    triton = Pod(objects, "triton", tmp_path / "triton", image=image)
    frontend = Pod(objects, "frontend", tmp_path / "frontend", image=image)
    with triton_serving(triton) as address, frontend.serving(DROPWEIGHTS_TRITON=address):
        until(lambda: frontend.passes("readinessProbe"), 120)
        done = helm_test(objects, frontend, tmp_path, image)
    answered = [line.split()[0] for line in done.stdout.splitlines()]
    assert answered == list(model_folders()) != [], done.stderr


def test_a_gpu_pod_without_a_working_driver_does_not_serve(claim, tmp_path):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a GPU")
    pod = Pod(render(models=OWN_MODELS, triton={"enabled": True}), "triton", tmp_path, claim)
    with pytest.raises(AssertionError, match="KIND_GPU"), triton_serving(pod):
        pass


def test_triton_starts_on_an_untidy_volume_and_answers_only_the_front_end(repository, tmp_path):
    model = (
        shutil.copytree(repository, (claim := tmp_path / "claim") / "model_repository") / "shapes"
    )
    for half_copied in ("2", "3.tmp"):
        shutil.copytree(model / "1", model / half_copied, ignore=shutil.ignore_patterns("*.bin"))
    objects = render(models=OWN_MODELS, triton=ON_THE_CPU)
    triton = Pod(objects, "triton", tmp_path / "triton", claim)
    frontend = Pod(objects, "frontend", tmp_path / "frontend", claim)
    with frontend.serving(DROPWEIGHTS_TRITON=f"127.0.0.1:{triton.port('grpc')}"):
        assert frontend.passes("livenessProbe")
        assert not frontend.passes("readinessProbe")
        with triton_serving(triton) as address:
            until(lambda: frontend.passes("readinessProbe"))
            done = helm_test(objects, frontend, tmp_path)
            assert "shapes v1 answers" in done.stdout, done.stderr
            only_ca = read_tls(frontend.folder / "triton" / "ca.crt", None, None)
            with grpc.secure_channel(address, only_ca.for_channel()) as channel:
                ask = GRPCInferenceServiceStub(channel).ServerLive
                with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                    ask(ServerLiveRequest(), timeout=30)
