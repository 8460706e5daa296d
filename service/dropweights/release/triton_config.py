"""What makes a repository Triton's: `config.pbtxt`, in protobuf's text format."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from dropweights.backends.cuda import cuda_options, is_half_precision
from dropweights.errors import InputError
from dropweights.release.store import BOUND_GRAPH, EXPLICIT_GRAPH, Release

CONFIG = "config.pbtxt"

CONVOLUTION_SEARCH = ("cudnn_conv_algo_search", "1")
"""Heuristic. Without this top-level parameter, Triton overrides the provider's own option."""

_MAX_BATCH = {0: 64, 2: 8, 3: 1}
"""By the spatial axes of the logits. One tile's passes take megabytes, or in 3D a hundred."""
_BATCHING = """\
version_policy { all {} }
dynamic_batching {
  max_queue_delay_microseconds: 1000
  default_queue_policy { max_queue_size: 256 }
}"""


def model_configs(bound: bytes) -> dict[str, str]:
    """Triton's files for a model, by their path from the model's folder."""
    return {CONFIG: bound_config(bound)}


def bound_config(bound: bytes) -> str:
    """Batching across callers, for every version of a model."""
    graph = onnx.load_from_string(bound).graph
    largest = _MAX_BATCH[max(len(it.type.tensor_type.shape.dim) for it in graph.output) - 4]
    lines = [*_common(bound, BOUND_GRAPH, batched=True), f"max_batch_size: {largest}", _BATCHING]
    for size in sorted({1, largest}):
        lines += ["model_warmup {", f'  name: "batch of {size}"', f"  batch_size: {size}"]
        for name, tensor in _tensors(graph.input, batched=True):
            lines.append(f'  inputs {{ key: "{name}" value {{ {tensor} zero_data: true }} }}')
        lines.append("}")
    return "\n".join([*lines, ""])


def publish_explicit(release: Release, repository: Path) -> Path:
    """Add the explicit-mask graph as `NAME-vVERSION-masks`, since masks belong to one version."""
    manifest, graph = release.manifest, release.graph(EXPLICIT_GRAPH)
    folder = repository / f"{manifest.name}-v{manifest.version}-masks"
    if folder.exists():
        raise InputError(f"{folder} already exists; remove it to publish it again")
    repository.mkdir(parents=True, exist_ok=True)
    # Triton takes any folder at the root for a model, but ignores a dot name inside a model.
    shelter = next((it.parent for it in repository.glob(f"*/{CONFIG}")), repository)
    with TemporaryDirectory(prefix=".masks-", dir=shelter) as scratch:
        draft = Path(scratch, "model")
        (draft / "1").mkdir(parents=True)
        (draft / "1" / EXPLICIT_GRAPH).write_bytes(graph)
        # The masks have no batch axis, which rules out Triton's batching.
        (draft / CONFIG).write_text("\n".join([*_common(graph, EXPLICIT_GRAPH, batched=False), ""]))
        draft.rename(folder)
    return folder


def _common(content: bytes, filename: str, batched: bool) -> Iterator[str]:
    """It has no name, so that Triton takes the folder's, as the server does."""
    graph = onnx.load_from_string(content).graph
    yield 'backend: "onnxruntime"'
    yield f'default_model_filename: "{filename}"'
    for kind, values in (("input", graph.input), ("output", graph.output)):
        for name, tensor in _tensors(values, batched):
            yield f'{kind} {{ name: "{name}" {tensor} }}'
    yield "instance_group { kind: KIND_AUTO count: 1 }"
    yield 'optimization { execution_accelerators { gpu_execution_accelerator {\n  name: "cuda"'
    for key, value in cuda_options(is_half_precision(content)).items():
        yield f'  parameters {{ key: "{key}" value: "{value}" }}'
    yield "} } }"
    yield 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}'.format(*CONVOLUTION_SEARCH)


def _tensors(values: Sequence[onnx.ValueInfoProto], batched: bool) -> Iterator[tuple[str, str]]:
    """Each tensor's name, and the fields that give its type and shape."""
    for value in values:
        tensor = value.type.tensor_type
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        dims = [axis.dim_value or -1 for axis in tensor.shape.dim][int(batched) :]
        yield value.name, f"data_type: TYPE_{kind.replace('float', 'fp').upper()} dims: {dims}"
