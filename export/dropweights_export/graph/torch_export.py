"""From a PyTorch ensemble to `model.onnx`."""

import logging
import warnings

import onnx
import torch
from torch import nn

from dropweights.backends.protocol import INPUT_NAME
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights_export.graph.builder import attributes_of, batch_axes, markers
from dropweights_export.graph.features import add_features
from dropweights_export.graph.passes import expand_passes
from dropweights_export.graph.simplification import simplify
from dropweights_export.nn.layers import masked_layers

# The newest that NVIDIA's Triton containers are known to load.
OPSET = 20
IR_VERSION = 10


def explicit_graph(ensemble: nn.Module, preprocessing: Preprocessing) -> onnx.ModelProto:
    """The graph of `pixels` and one mask input per layer, to `logits` and `features`."""
    model = _trace_one_pass(ensemble, preprocessing)
    _check_markers(model.graph, ensemble)
    add_features(model)
    model = simplify(model)
    expand_passes(model)
    model.ir_version = IR_VERSION
    graph = model.graph
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    del graph.value_info[:]
    onnx.checker.check_model(model, full_check=True)
    return model


def _check_markers(graph: onnx.GraphProto, ensemble: nn.Module) -> None:
    """Passes can be told apart only where each image's rows lie together, along the first axis."""
    axes, layers = batch_axes(graph), masked_layers(ensemble)
    for node in markers(graph):
        layer = layers[attributes_of(node)["mask"].decode()]
        axis, multiple = axes.get(node.input[0], (None, 0))
        if axis != 0 or (multiple != 1 and isinstance(layer.layer, nn.Conv2d)):
            path = next(name for name, it in ensemble.named_modules() if it is layer)
            raise InputError(
                f"cannot mask {path.split('.', 2)[-1]!r}: its input does not have the images "
                "along its first axis; convert another layer"
            )


def _trace_one_pass(ensemble: nn.Module, preprocessing: Preprocessing) -> onnx.ModelProto:
    """A graph in which each DropWeights layer is one marker node."""
    size = preprocessing.size
    example = torch.zeros(2, preprocessing.channels, size, size, dtype=torch.uint8)
    layers = masked_layers(ensemble)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        for name, layer in layers.items():
            layer.marker = name
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                ensemble.eval(),
                (example,),
                input_names=[INPUT_NAME],
                output_names=["one_pass"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot export the network to ONNX with a free batch size: {cause}"
        ) from error
    finally:
        for layer in layers.values():
            layer.marker = None
    assert program is not None
    return program.model_proto
