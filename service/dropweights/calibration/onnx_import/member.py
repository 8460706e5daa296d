"""One source as a member of an ensemble: standardised images in, logits out, for any batch size."""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, version_converter
from scipy.special import expit, log_softmax, softmax

from dropweights.calibration.onnx_import.activation import hidden_activation, remove_activation
from dropweights.calibration.onnx_import.batch_size import free_batch
from dropweights.calibration.onnx_import.source import Floats, Source, blaming, refusal
from dropweights.errors import InputError
from dropweights.graph.builder import Builder
from dropweights.graph.explicit import OPSET
from dropweights.graph.simplification import without_unused
from dropweights.graph.verification import TOLERANCE

_CONTROL_FLOW = ("If", "Loop", "Scan")
# These would rename a layer, or merge it with what is not its own.
_UNWANTED_FUSIONS = ["GemmSumFusion", "GemmTransposeFusion", "MatMulAddFusion"]
_FREE_AXIS = "export it again with a free batch size"


class Member:
    """`model` maps [batch, *shape] to [batch, *logits], and has its channels first at both ends."""

    def __init__(self, source: Source, shape: tuple[int, ...]) -> None:
        self.source, self.shape, path = source, shape, source.path
        image = np.random.default_rng(0).random(shape, np.float32)
        output = source.run_alone(image)
        if output.dtype != np.float32:
            raise refusal(path, f"its output is {output.dtype}; name its logits with --output")
        if not np.allclose(output, source.run_alone(image), TOLERANCE, TOLERANCE, equal_nan=True):
            raise refusal(path, "its output is random; export it in evaluation mode")
        self._read_output_shape(output.shape, shape[1:])

        model = deepcopy(source.model)
        self.activation = remove_activation(model.graph)
        self._hidden_activation = hidden_activation(model.graph)
        # Control flow on shapes folds away only once the batch size is known too.
        branches = any(node.op_type in _CONTROL_FLOW for node in model.graph.node)
        self._batch = source.batch or int(branches or not _takes_a_pair(source, image, output))
        self.model = self._standard_form(model, shape)

    def check(self, images: Floats, logits: Floats) -> None:
        """Raise unless the `logits` that `model` gave lead to the source's own output."""
        outputs = np.concatenate([self._arranged(self.source.run_alone(it))[:1] for it in images])
        path = self.source.path
        if not np.isfinite(outputs).all():
            raise refusal(path, "its output is not finite; check --mean and --std")
        if self._hidden_activation and 0 <= outputs.min() <= outputs.max() <= 1:
            raise refusal(
                path,
                f"it returns probabilities, and does more after its {self._hidden_activation} "
                "node; name the value before that node with --output",
            )
        match self.activation:
            case "Softmax":
                found = softmax(logits, axis=1)
            case "LogSoftmax":
                found = log_softmax(logits, axis=1)
            case "Sigmoid":
                found = expit(logits)
            case _:
                found = logits
        error = np.abs(found - outputs).max() / max(1, np.abs(logits).max())
        if not error <= TOLERANCE:
            raise refusal(
                path,
                f"the imported graph differs from it by {error:.2g}. Its answer for an image may "
                f"depend on the others in the batch; {_FREE_AXIS}, in evaluation mode and "
                f"with opset {OPSET}",
            )

    def _read_output_shape(self, found: tuple[int, ...], size: tuple[int, ...]) -> None:
        batch, *each = found
        # With as many classes as a side has pixels, either layout fits, and the input's decides.
        either = tuple(each[1:]) == size
        self._channels_last = tuple(each[:-1]) == size and (self.source.channels_last or not either)
        if batch != (self.source.batch or 1):
            raise refusal(self.source.path, f"its output {found} has no batch axis; {_FREE_AXIS}")
        if self._channels_last:
            self.logits = [each[-1], *size]
        elif size in (tuple(each), tuple(each[1:])):
            self.logits = [1, *each][-1 - len(size) :]
        elif sum(length > 1 for length in each) <= 1:
            self.logits = [int(np.prod(each))]
        else:
            raise refusal(
                self.source.path,
                f"it returns {tuple(each)} per image, which is neither a value per class nor a "
                f"map of {' × '.join(map(str, size))} pixels per class",
            )

    def _arranged(self, output: Floats) -> Floats:
        output = np.moveaxis(output, -1, 1) if self._channels_last else output
        return output.reshape(-1, *self.logits)

    def _standard_form(self, model: onnx.ModelProto, shape: tuple[int, ...]) -> onnx.ModelProto:
        path, graph = self.source.path, model.graph
        new, inner = Builder(graph, "imported"), graph.input[0].name
        image = helper.make_tensor_value_info(
            new.fresh(), TensorProto.FLOAT, [self._batch or "batch", *shape]
        )
        sides = range(2, len(shape) + 1)
        order = [0, *sides, 1] if self.source.channels_last else [0, 1, *sides]
        new.add("Transpose", image.name, perm=order, name=inner)
        new.nodes += deepcopy(graph.node)
        output = graph.output[0].name
        if self._channels_last:
            output = new.add("Transpose", output, perm=[0, len(shape), *range(1, len(shape))])
        output = new.add("Reshape", output, [-1, *self.logits])
        graph.input[0].CopyFrom(image)
        graph.output[0].CopyFrom(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        del graph.node[:]
        graph.node.extend(new.nodes)

        with blaming(path, f"it cannot be converted to opset {OPSET}; export it with that opset"):
            model = _folded(version_converter.convert_version(model, OPSET))
        for node in model.graph.node:
            if node.op_type in _CONTROL_FLOW:
                fault = f"its {node.op_type} node {node.name!r} depends on the image"
                raise refusal(path, f"{fault}, and control flow is not supported")
        if self._batch:
            with blaming(path, f"its batch size is fixed, and cannot be freed; {_FREE_AXIS}"):
                free_batch(model)
        return model


def _takes_a_pair(source: Source, image: Floats, alone: Floats) -> bool:
    """A file may declare a free batch size, and yet have 1 written into its constants."""
    try:
        return source.run(np.stack([image, image])).shape == (2, *alone.shape[1:])
    except InputError:
        return False


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants folded and no-ops removed. This level keeps to the standard operators."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=_UNWANTED_FUSIONS,
        )
        model = onnx.load(options.optimized_model_filepath)
    del model.graph.value_info[:]
    return without_unused(model)
