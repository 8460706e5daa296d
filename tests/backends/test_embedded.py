"""Devices. Where there is no GPU, a stand-in session plays ONNX Runtime's ways of failing."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel
from onnxruntime.transformers.float16 import convert_float_to_float16

from dropweights import Predictor
from dropweights.backends.embedded import CUDA, EmbeddedBackend, gpu_index
from dropweights.errors import InputError, UnavailableError
from tests.serving import cli

CUDA_ERROR = (
    "cuda_call.cc:129 std::conditional_t<THRW, void, Status> CudaCall(ERRTYPE)\n"
    "CUDA failure 101: invalid device ordinal ; GPU=0 ; hostname=a ; expr=cudaSetDevice(id);"
)


@pytest.mark.parametrize(("device", "index"), [("cpu", None), ("cuda", 0), (" CUDA:3", 3)])
def test_device_names(device, index):
    assert gpu_index(device) == index


@pytest.mark.parametrize("device", ["", "gpu", "cuda:", "cuda:-1", "cpu:0", "cuda:0,1"])
def test_other_names_are_refused(device):
    with pytest.raises(InputError, match="choose cpu, cuda or cuda:N"):
        gpu_index(device)


def test_an_absent_gpu_is_one_line_and_no_fall_back(repository, capfd):
    with pytest.raises((InputError, UnavailableError), match=r"^cannot use cuda:999: [^\n]+\Z"):
        Predictor("shapes", repository=repository, device="cuda:999")
    assert capfd.readouterr() == ("", "")


def test_onnx_runtime_keeps_no_telemetry(repository, images, tmp_path):
    """With telemetry on, it stores a device id and a queue of events in the user's cache."""
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    assert not cli("predict", "--model", repository / "shapes", images[0], env=bare).returncode
    assert not list(tmp_path.iterdir())


@pytest.fixture
def session(monkeypatch):
    class Session:
        providers = (CUDA, "CPUExecutionProvider")

        def __init__(self, graph, options, **settings):
            Session.settings = settings

        def get_providers(self):
            return self.providers

        def run(self, names, feeds):
            raise EPFail(CUDA_ERROR)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: Session.providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return Session


@pytest.mark.parametrize(("half", "tf32"), [(False, "0"), (True, "1")])
def test_a_gpu_session_keeps_the_releases_precision_and_never_falls_back(
    session, predictor, half, tf32
):
    model = onnx.load_from_string(predictor.release.graph("bound.onnx"))
    model = convert_float_to_float16(model, keep_io_types=True) if half else model
    EmbeddedBackend(model.SerializeToString(), device="cuda:2")
    settings = {"device_id": 2, "use_tf32": tf32, "cudnn_conv_algo_search": "HEURISTIC"}
    assert session.settings == {"providers": [(CUDA, settings)], "enable_fallback": False}


def test_missing_cudnn_says_how_to_install_it(session):
    def run(*_):
        raise MissingKernel("[ONNXRuntimeError] : 9 : NOT_IMPLEMENTED : cuDNN is unavailable")

    session.run = run
    with pytest.raises(UnavailableError, match="cuDNN did not load; install it"):
        EmbeddedBackend(b"", device="cuda").run(np.zeros((1, 1, 8, 8), np.uint8))


def test_a_provider_that_was_dropped_is_an_error(session):
    session.get_providers = lambda _: ["CPUExecutionProvider"]
    with pytest.raises(UnavailableError, match="did not load"):
        EmbeddedBackend(b"", device="cuda")


def test_a_failure_while_running_names_its_cause(session):
    with pytest.raises(UnavailableError, match="cuda:0: CUDA failure 101: invalid device ordinal;"):
        EmbeddedBackend(b"", device="cuda").run(np.zeros((1, 1, 8, 8), np.uint8))


FORKING = """
import os, signal, sys, time
from dropweights import Predictor
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.release.repository import find_release

release = find_release(sys.argv[1])
predictor = Predictor(release, backend=EmbeddedBackend(release.graph("bound.onnx"), threads=3))
expected = predictor.predict(sys.argv[2])
time.sleep(0.5)  # The hang needs the session's threads to be asleep at the fork.
if not (child := os.fork()):
    signal.alarm(40)
    sys.exit(predictor.predict(sys.argv[2]) != expected)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_forked_child_answers_and_exits(repository, images):
    command = [sys.executable, "-c", FORKING, repository / "shapes", images[0]]
    assert subprocess.run(command, timeout=300).returncode == 0
