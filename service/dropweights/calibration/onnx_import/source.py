"""A user's ONNX file: its ports, and what it computes before anything is rewritten."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, inliner
from onnx.external_data_helper import load_external_data_for_model

from dropweights.backends.embedded import open_session
from dropweights.errors import DropweightsError, InputError
from dropweights.graph.explicit import IR_VERSION
from dropweights.graph.simplification import without_unused

Floats = NDArray[np.float32]

LARGEST_WEIGHTS = 2**30
"""In bytes, for all members together. A graph and its masks must fit protobuf's 2 GiB."""

_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


@contextmanager
def blaming(path: Path, fault: str) -> Iterator[None]:
    """Refuse the file for whatever ONNX or ONNX Runtime raises, which have no common exception."""
    try:
        yield
    except DropweightsError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[-300:]
        raise refusal(path, f"{fault} ({cause})") from error


def refusal(path: Path, fault: str) -> InputError:
    return InputError(f"cannot import {path}: {fault}")


class Source:
    """A graph with one image input and one output.

    `batch` is the batch size that the file is fixed to, and `shape` its channels and sides.
    Each of these is 0 where the file leaves it free.
    """

    def __init__(self, path: Path, output: str | None, room: int) -> None:
        """`output` picks one of several. The weights may take `room` bytes."""
        self.path = path
        whole = _read(path, room)
        self.model = model = _with_one_output(path, whole, output)
        _check_operators(path, model.graph)
        tensor = model.graph.input[0].type.tensor_type
        if tensor.elem_type != TensorProto.FLOAT:
            kind = TensorProto.DataType.Name(tensor.elem_type).lower()
            raise refusal(path, f"its input is {kind}; export the network with 32-bit floats")
        sizes = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
        if len(sizes) not in (4, 5):
            raise refusal(
                path,
                f"its input has {len(sizes)} axes, but a 2D network has 4 and a 3D network 5: "
                "batch, channels and the sides, or the same with the channels last",
            )
        self.batch, *rest = sizes
        self.channels_last = 0 < rest[-1] < (rest[0] or 16)  # No image is narrower than 16.
        self.shape = (rest[-1], *rest[:-1]) if self.channels_last else tuple(rest)
        with blaming(path, "ONNX Runtime cannot load it"):
            self._session = open_session(model.SerializeToString())

    def run(self, images: Floats) -> Floats:
        """The output for a batch with its channels first, in the file's own layout."""
        x = np.moveaxis(images, 1, -1) if self.channels_last else images
        with blaming(self.path, f"it fails on an input of shape {x.shape}"):
            return np.asarray(self._session.run(None, {self.model.graph.input[0].name: x})[0])

    def run_alone(self, image: Floats) -> Floats:
        """The output for a batch that holds this image only, as often as the file needs."""
        return np.atleast_1d(self.run(np.repeat(image[None], self.batch or 1, axis=0)))


def _read(path: Path, room: int) -> onnx.ModelProto:
    too_large = refusal(path, f"the files' weights take more than {LARGEST_WEIGHTS >> 30} GiB")
    if path.stat().st_size > room:
        raise too_large
    model = onnx.ModelProto()
    with suppress(DecodeError):
        model = onnx.load_from_string(path.read_bytes())
    if not (model.graph.node and model.opset_import):
        raise refusal(path, "it is not an ONNX file, or it is incomplete")
    if 4 * sum(np.prod(tensor.dims, dtype=float) for tensor in model.graph.initializer) > room:
        raise too_large
    with blaming(path, "its weights are in another file, which must be in the same folder"):
        load_external_data_for_model(model, str(path.parent))
    with blaming(path, "its functions cannot be inlined"):
        return inliner.inline_local_functions(model) if model.functions else model


def _with_one_output(path: Path, model: onnx.ModelProto, output: str | None) -> onnx.ModelProto:
    graph = model.graph
    # Older files list their weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)
    model.ir_version = min(max(model.ir_version, 4), IR_VERSION)
    if len(inputs := [value.name for value in graph.input]) != 1:
        raise refusal(path, f"it has the inputs {inputs}, but may only take one image")
    outputs = [value.name for value in graph.output]
    if output is None and len(outputs) == 1:
        output = outputs[0]
    if output is None or not any(output in node.output for node in graph.node):
        raise refusal(path, f"it has the outputs {outputs}; name that of the logits with --output")
    # A stated shape may hold only for the input that the network was exported with.
    del graph.value_info[:], graph.output[:]
    graph.output.add(name=output)
    with blaming(path, "it is not a valid graph"):
        return without_unused(model)


def _check_operators(path: Path, graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type in _QUANTIZED:
            raise refusal(path, "it is quantized; import the original, and pass --precision int8")
        if node.domain not in ("", "ai.onnx"):
            raise refusal(
                path,
                f"the operator {node.domain}.{node.op_type} is not standard ONNX; "
                "import the file as it was before it was optimised for a runtime",
            )
