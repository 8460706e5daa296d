"""A softmax or sigmoid at the end of a graph, where a release needs logits."""

from typing import Literal

import onnx
from onnx import helper

Activation = Literal["Softmax", "LogSoftmax", "Sigmoid"]

_REARRANGING = ("Identity", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def remove_activation(graph: onnx.GraphProto) -> Activation | None:
    """Make the graph return its logits, and say what it applied to them."""
    producers = {name: node for node in graph.node for name in node.output}
    nothing = onnx.NodeProto()
    last = producers[graph.output[0].name]
    while last.op_type in _REARRANGING:
        last = producers.get(last.input[0], nothing)
    sources = [producers.get(name, nothing) for name in last.input]
    activation: Activation
    match last.op_type, [node.op_type for node in sources]:
        case ("Softmax" | "LogSoftmax" | "Sigmoid") as activation, _:
            logits = last.input[0]
        case "Div", ["Exp", "ReduceSum"]:  # Keras spells a softmax over maps out.
            activation, logits = "Softmax", sources[0].input[0]
        case _:
            return None
    last.CopyFrom(helper.make_node("Identity", [logits], last.output))
    return activation


def hidden_activation(graph: onnx.GraphProto) -> str | None:
    """A softmax or sigmoid after the last layer, which other arithmetic follows."""
    tail = {graph.output[0].name}
    for node in reversed(graph.node):
        if tail.intersection(node.output) and node.op_type not in _WEIGHTED:
            if node.op_type in ("Softmax", "Sigmoid", "Exp"):
                return node.op_type
            tail.update(node.input)
    return None
