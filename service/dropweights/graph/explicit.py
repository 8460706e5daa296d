"""From the graph of one pass to `model.onnx`, whose masks are explicit inputs."""

import onnx

from dropweights.graph.features import add_features
from dropweights.graph.passes import expand_passes
from dropweights.graph.simplification import simplify

# The newest that NVIDIA's Triton containers are known to load.
OPSET = 20
IR_VERSION = 10


def with_explicit_masks(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph of `pixels` and one mask input per layer, to `logits` and `features`.

    `model` maps `pixels` to [batch, members, classes, ...], has a marker node in place of each
    DropWeights layer, and states the shape of every value.
    """
    add_features(model)
    model = simplify(model)
    expand_passes(model)
    model.ir_version = IR_VERSION
    graph = model.graph
    # An exporter's notes hold stack traces, with the paths of the machine that ran it.
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    del graph.value_info[:]
    onnx.checker.check_model(model, full_check=True)
    return model
