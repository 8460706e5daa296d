"""Imported members in one graph, from `pixels` to [batch, members, classes, ...]."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from dropweights.backends.embedded import open_session
from dropweights.backends.protocol import INPUT_NAME
from dropweights.calibration.onnx_import.layers import Layer, choose_layers, member_prefix
from dropweights.calibration.onnx_import.member import Member
from dropweights.calibration.onnx_import.source import blaming, refusal
from dropweights.calibration.outside_network import InputScaling, is_lone_logit
from dropweights.graph.builder import MARKER_DOMAIN, Builder, clone
from dropweights.graph.explicit import IR_VERSION, OPSET, with_explicit_masks
from dropweights.graph.passes import misplaced_mask
from dropweights.graph.verification import verify_graphs
from dropweights.imaging.preprocessing import Pixels
from dropweights.prediction import TaskKind
from dropweights.release.binding import Graphs
from dropweights.release.manifest import Granularity


class Ensemble:
    """Each member has a rate, and masks on the layers with these `names`, or else on its last."""

    def __init__(
        self,
        members: Sequence[Member],
        scaling: InputScaling,
        task: TaskKind,
        names: Sequence[str],
        rates: Sequence[float],
        granularity: Granularity,
    ) -> None:
        self._members, self._scaling = members, scaling
        self._lone = [is_lone_logit(member.logits[0], task) for member in members]
        self._model = _one_pass(members, scaling, self._lone)
        self.layers = [
            choose_layers(it.source.path, self._model.graph, names, index, rate, granularity)
            for index, (it, rate) in enumerate(zip(members, rates, strict=True))
        ]
        self._all = [layer for layers in self.layers for layer in layers]
        self.masked_layers = [layer.mask for layer in self._all]

    def explicit_graph(self) -> onnx.ModelProto:
        """The graph of all passes, with a mask input for each layer."""
        model = deepcopy(self._model)
        with blaming(self._members[0].source.path, "it fails on a batch of several images"):
            _state_shapes(model, self._scaling.rule.shape, self._scaling.rule.dtype)
        new = Builder(model.graph, "masked")
        for node, layer in self._nodes(model):
            node.CopyFrom(layer.marker(new))
        model.opset_import.append(helper.make_opsetid(MARKER_DOMAIN, 1))
        misplaced = misplaced_mask(model.graph)
        for member, layers in zip(self._members, self.layers, strict=True):
            for layer in (it for it in layers if it.mask.name == misplaced):
                raise refusal(
                    member.source.path,
                    f"the input of {layer.label!r} does not have the images along its first "
                    "axis; choose another --layer",
                )
        return with_explicit_masks(model)

    def verify(self, graphs: Graphs, pixels: Pixels) -> None:
        """Check the unmasked members against their files, and every pass against those members."""
        model = deepcopy(self._model)
        for node, layer in self._nodes(model):
            node.input[1] = layer.mask.name
            model.graph.input.append(_floats(layer.mask.name))
        session = open_session(model.SerializeToString())

        def one_pass(index: int | None) -> Pixels:
            feeds = {INPUT_NAME: pixels}
            for layer in self._all:
                mask = None if index is None else graphs.masks[layer.mask.name][index]
                feeds[layer.mask.name] = layer.weights_under(mask)
            return np.asarray(session.run(None, feeds)[0])

        unmasked = one_pass(None).swapaxes(0, 1)
        for member, lone, logits in zip(self._members, self._lone, unmasked, strict=True):
            member.check(self._scaling.applied(pixels), logits[:, int(lone) :])
        passes = len(next(iter(graphs.masks.values())))
        expected = np.stack([one_pass(index) for index in range(passes)], axis=2)
        verify_graphs(graphs, pixels, expected, [it[0].mask.rate > 0 for it in self.layers])

    def _nodes(self, model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, Layer]]:
        """The masked layers' nodes in a copy of the graph."""
        nodes = {node.output[0]: node for node in model.graph.node}
        return [(nodes[layer.node.output[0]], layer) for layer in self._all]


def _one_pass(
    members: Sequence[Member], scaling: InputScaling, lone: Sequence[bool]
) -> onnx.ModelProto:
    rule = scaling.rule
    kind = helper.np_dtype_to_tensor_dtype(rule.dtype)
    pixels = helper.make_tensor_value_info(INPUT_NAME, kind, ["batch", *rule.shape])
    model = helper.make_model(
        helper.make_graph([], "imported", [pixels], [_floats("one_pass")]),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    new, stacked = Builder(model.graph, "ensemble"), []
    x = new.add("Cast", INPUT_NAME, to=TensorProto.FLOAT)
    if not rule.intensity:
        x = new.add("Mul", x, new.constant(scaling.gain, np.float32))
        x = new.add("Add", x, new.constant(scaling.offset, np.float32))
    for index, member in enumerate(members):
        graph = compose.add_prefix_graph(member.model.graph, member_prefix(index))
        for node in map(clone, graph.node):
            node.input[:] = [x if name == graph.input[0].name else name for name in node.input]
            node.name = node.name or node.output[0]
            new.nodes.append(node)
        model.graph.initializer.extend(graph.initializer)
        logits = graph.output[0].name
        if lone[index]:
            logits = new.add("Concat", new.add("Sub", logits, logits), logits, axis=1)
        stacked.append(new.add("Unsqueeze", logits, [1]))
    new.add("Concat", *stacked, axis=1, name="one_pass")
    model.graph.node.extend(new.nodes)
    return model


def _state_shapes(model: onnx.ModelProto, shape: Sequence[int], dtype: np.dtype) -> None:
    """Record each value's shape, as seen with batches of 2 and 3.

    Shape inference gives up on the sizes that exported graphs compute as they run.
    """
    probe = deepcopy(model)
    names = [
        name
        for node in model.graph.node
        for name in node.output
        if name and not node.op_type.endswith(("ToSequence", "SequenceConstruct"))
    ]
    new = Builder(probe.graph, "shapes")
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=new.add("Shape", name)) for name in names)
    probe.graph.node.extend(new.nodes)
    session = open_session(probe.SerializeToString())
    runs = (session.run(None, {INPUT_NAME: np.ones((n, *shape), dtype)}) for n in (2, 3))
    for name, small, large in zip(names, *runs, strict=True):
        sizes = [
            a if a == b else f"{b - a}*batch" if 3 * a == 2 * b else "unknown"
            for a, b in zip(small.tolist(), large.tolist(), strict=True)
        ]
        # The rewrites read shapes only, and these notes are dropped after them.
        value = model.graph.output[0] if name == "one_pass" else model.graph.value_info.add()
        value.CopyFrom(_floats(name, sizes))


def _floats(name: str, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
