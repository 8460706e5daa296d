"""What makes a repository Triton's: `config.pbtxt`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from google.protobuf import text_format
from onnx import helper
from tritonclient.grpc import model_config_pb2 as triton
from tritonclient.utils import np_to_triton_dtype

from dropweights.errors import InputError
from dropweights.release.store import BOUND_GRAPH, EXPLICIT_GRAPH, Release

CONFIG = "config.pbtxt"

_MAX_BATCH = 64
_MAX_BATCH_OF_MAPS = 8
"""For logits with spatial axes, where one image's passes take megabytes."""
_MAX_QUEUE = 256
_QUEUE_DELAY_MICROSECONDS = 1000
# TF32 would lower the release's precision. The default search stalls on each new batch size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def model_configs(bound: bytes) -> dict[str, str]:
    """Triton's files for a model, by their path from the model's folder."""
    return {CONFIG: bound_config(bound)}


def bound_config(bound: bytes) -> str:
    """Batching across callers, for every version of a model."""
    config = _config(bound, BOUND_GRAPH, batched=True)
    spatial = any(len(output.dims) > 3 for output in config.output)
    config.max_batch_size = _MAX_BATCH_OF_MAPS if spatial else _MAX_BATCH
    config.version_policy.all.SetInParent()
    config.dynamic_batching.max_queue_delay_microseconds = _QUEUE_DELAY_MICROSECONDS
    config.dynamic_batching.default_queue_policy.max_queue_size = _MAX_QUEUE
    for size in (1, config.max_batch_size):
        warmup = config.model_warmup.add(name=f"batch of {size}", batch_size=size)
        for tensor in config.input:
            sample = warmup.inputs[tensor.name]
            sample.data_type, sample.random_data = tensor.data_type, True
            sample.dims.extend(tensor.dims)
    return _text(config)


def publish_explicit(release: Release, repository: Path) -> Path:
    """Add the explicit-mask graph as `NAME-vVERSION-masks`, since masks belong to one version."""
    manifest, graph = release.manifest, release.graph(EXPLICIT_GRAPH)
    folder = repository / f"{manifest.name}-v{manifest.version}-masks"
    if folder.exists():
        raise InputError(f"{folder} already exists; remove it to publish it again")
    repository.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=repository) as scratch:
        draft = Path(scratch, "model")
        (draft / "1").mkdir(parents=True)
        (draft / "1" / EXPLICIT_GRAPH).write_bytes(graph)
        # The masks have no batch axis, which rules out Triton's batching.
        (draft / CONFIG).write_text(_text(_config(graph, EXPLICIT_GRAPH, batched=False)))
        draft.rename(folder)
    return folder


def _config(content: bytes, filename: str, batched: bool) -> Any:
    """It has no name, so that Triton takes the folder's, as the server does."""
    graph = onnx.load_from_string(content).graph
    config = triton.ModelConfig(backend="onnxruntime", default_model_filename=filename)
    for values, tensors in ((graph.input, config.input), (graph.output, config.output)):
        for value in values:
            tensor = value.type.tensor_type
            kind = np_to_triton_dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            dims = [axis.dim_value or -1 for axis in tensor.shape.dim]
            tensors.add(name=value.name, data_type=f"TYPE_{kind}", dims=dims[int(batched) :])
    config.instance_group.add(kind="KIND_AUTO", count=1)
    accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
    accelerators.add(name="cuda", parameters=_CUDA_OPTIONS)
    return config


def _text(config: Any) -> str:
    return text_format.MessageToString(config, use_short_repeated_primitives=True)
