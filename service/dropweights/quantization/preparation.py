"""Making a graph fit for int8. Only scaled and rounded, a pretrained network loses too much."""

from collections.abc import Iterator, Sequence

import onnx
from onnx.utils import Extractor

from dropweights.backends.embedded import open_session
from dropweights.backends.protocol import INPUT_NAME
from dropweights.graph.builder import attributes_of
from dropweights.imaging.preprocessing import Pixels
from dropweights.quantization.channel_equalization import Values, equalise, linked_maps
from dropweights.quantization.weight_rounding import round_weights


def condition(
    model: onnx.ModelProto, integer: Sequence[onnx.NodeProto], batches: Sequence[Pixels]
) -> dict[str, list[str]]:
    """Equalise the maps of the `integer` nodes, which leaves the function as it is.

    The result names, by convolution, the weights and bias that it should use in int8.
    """
    graph, names = model.graph, {node.name for node in integer}
    if linked := linked_maps(graph, integer):
        equalise(graph, linked, values_of(model, set().union(*linked), batches))
    constants = {tensor.name for tensor in graph.initializer}
    convolutions = [
        node
        for node in graph.node
        if node.name in names
        and node.op_type == "Conv"
        and attributes_of(node).get("group", 1) == 1
        and constants.issuperset(node.input[1:])
    ]
    if not convolutions:
        return {}
    inputs = {node.input[0] for node in convolutions}
    return round_weights(graph, convolutions, values_of(model, inputs, batches))


def values_of(
    model: onnx.ModelProto, names: set[str], batches: Sequence[Pixels]
) -> Iterator[dict[str, Values]]:
    """The named values of each batch, with nothing computed that does not lead to them."""
    outputs = sorted(names)
    extractor = Extractor(model)
    extractor.value_infos |= {name: onnx.ValueInfoProto(name=name) for name in outputs}
    part = extractor.extract_model([INPUT_NAME], outputs)
    # The extractor drops a constant that no node reads, even if it is an output.
    kept = {tensor.name for tensor in part.graph.initializer}
    part.graph.initializer.extend(it for it in model.graph.initializer if it.name in names - kept)
    session = open_session(part.SerializeToString())
    for pixels in batches:
        yield dict(zip(outputs, session.run(outputs, {INPUT_NAME: pixels}), strict=True))
