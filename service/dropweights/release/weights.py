"""`weights.bin`: ONNX external data that both of a release's graphs point to."""

import onnx
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

_SMALLEST = 1024
"""In bytes. Shape inference needs to read small constants from the graph itself."""
_ALIGNMENT = 64


def share_weights(explicit: bytes, bound: bytes, location: str) -> tuple[bytes, bytes, bytes]:
    """Both graphs without the large tensors that they have in common, and those tensors' file."""
    models = [onnx.load_from_string(graph) for graph in (explicit, bound)]
    twins, stored = {tensor.name: tensor for tensor in models[1].graph.initializer}, bytearray()
    for tensor in models[0].graph.initializer:
        if len(content := tensor.raw_data) >= _SMALLEST:
            stored += bytes(-len(stored) % _ALIGNMENT)
            for each in (tensor, twins[tensor.name]):
                set_external_data(each, location, len(stored), len(content))
                each.ClearField("raw_data")
            stored += content
    return models[0].SerializeToString(), models[1].SerializeToString(), bytes(stored)


def with_weights(graph: bytes, stored: bytes) -> bytes:
    """The graph as it was before `share_weights`."""
    model = onnx.load_from_string(graph)
    for tensor in filter(uses_external_data, model.graph.initializer):
        place = ExternalDataInfo(tensor)
        start = place.offset or 0
        tensor.raw_data = stored[start : start + (place.length or 0)]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model.SerializeToString()
