"""ONNX Runtime in this process, on the CPU or on one NVIDIA GPU."""

import ctypes
import os
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from weakref import WeakSet

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from dropweights.backends.cuda import cuda_options, is_half_precision
from dropweights.backends.protocol import INPUT_NAME, OUTPUT_NAMES, Outputs
from dropweights.cores import available_cores
from dropweights.errors import InputError, UnavailableError
from dropweights.imaging.preprocessing import Pixels

CUDA = "CUDAExecutionProvider"
# cuDNN loads at the first run, which raises `NotImplemented` without it.
_FAILURES = (
    runtime.EPFail,
    runtime.Fail,
    runtime.NotImplemented,
    runtime.RuntimeException,
    RuntimeError,
)
_GPU_PACKAGE = "onnxruntime-gpu[cuda,cudnn]>=1.32"
_ERRORS, _FATAL_ERRORS = 3, 4


def gpu_index(device: str) -> int | None:
    """The N of `cuda:N`, 0 for `cuda`, and None for `cpu`."""
    match = re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,4}))?", device.strip().lower())
    if not match:
        raise InputError(f"there is no device {device!r}; choose cpu, cuda or cuda:N")
    return int(match[2] or 0) if match[1] else None


def open_session(
    graph: bytes,
    threads: int | None = None,
    device: str = "cpu",
    external_data: Mapping[str, bytes] | None = None,
) -> onnxruntime.InferenceSession:
    """A session on `device` and no other, with `threads` threads or one per available core."""
    onnxruntime.disable_telemetry_events()  # For a program that loaded it before this package.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or available_cores()
    options.log_severity_level = _ERRORS
    # Threads spin between the operators of a run, but not after it, when decoding needs the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if external_data:  # From memory, since these bytes were checked and a file could change.
        contents = list(external_data.values())
        options.add_external_initializers_from_files_in_memory(
            list(external_data), contents, [len(content) for content in contents]
        )
    index = gpu_index(device)
    if index is not None:
        return _open_on_gpu(graph, options, index)
    return onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


class EmbeddedBackend:
    """Runs a serialised bound graph. A run cannot be interrupted, so timeouts do not apply."""

    def __init__(
        self,
        graph: bytes,
        threads: int | None = None,
        device: str = "cpu",
        external_data: Mapping[str, bytes] | None = None,
    ) -> None:
        self._session = open_session(graph, threads, device, external_data)
        self.graph, self.external_data, self.gpu = graph, external_data, gpu_index(device)
        _backends.add(self)

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        try:
            return Outputs(*self._session.run(OUTPUT_NAMES, {INPUT_NAME: pixels}))
        except _FAILURES as error:
            if self.gpu is None:
                raise
            raise _gpu_failure(self.gpu, _cause(error)) from error


_backends = WeakSet[EmbeddedBackend]()


def _keep_sessions_for_ever() -> None:
    """Freeing a session waits for its threads, which a forked child does not have."""
    for backend in _backends:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend._session))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_keep_sessions_for_ever)


def _open_on_gpu(
    graph: bytes, options: onnxruntime.SessionOptions, index: int
) -> onnxruntime.InferenceSession:
    if CUDA not in onnxruntime.get_available_providers():
        raise InputError(
            f"cannot use cuda:{index}: this ONNX Runtime is built for the CPU only; run "
            f"`pip uninstall onnxruntime onnxruntime-gpu`, then `pip install '{_GPU_PACKAGE}'`"
        )
    settings = {"device_id": index, **cuda_options(is_half_precision(graph))}
    options.log_severity_level = _FATAL_ERRORS
    onnxruntime.set_default_logger_severity(_FATAL_ERRORS)
    with redirect_stdout(None):  # It prints each library that it misses.
        onnxruntime.preload_dlls()
    try:
        # Left on, the fallback moves to the CPU after any failure, even in the middle of a run.
        session = onnxruntime.InferenceSession(
            graph, options, providers=[(CUDA, settings)], enable_fallback=False
        )
    except _FAILURES as error:
        raise _gpu_failure(index, _cause(error)) from error
    # A provider whose libraries do not load is dropped without an exception.
    if CUDA not in session.get_providers():
        raise _gpu_failure(index, "the NVIDIA driver, CUDA or cuDNN did not load")
    return session


def _cause(error: Exception) -> str:
    """CUDA's own words, without the C++ signatures around them."""
    if isinstance(error, runtime.NotImplemented) and "cudnn" in str(error).lower():
        return f"cuDNN did not load; install it with `pip install '{_GPU_PACKAGE}'`"
    found = re.search(r"\w+ failure \d+: [^;\n]*|Failed to allocate memory", str(error))
    return found[0].strip() if found else " ".join(str(error).split())[-200:]


def _gpu_failure(index: int, cause: str) -> UnavailableError:
    return UnavailableError(
        f"cannot use cuda:{index}: {cause}; check the GPU with nvidia-smi, or choose the device cpu"
    )
