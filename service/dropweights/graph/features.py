"""The `features` output, which the novelty check reads."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from dropweights.backends.protocol import INPUT_NAME
from dropweights.graph.builder import Builder, batch_axes, downstream, markers, static_shapes

DEEPEST_STRIDE = 8
"""Later layers have learnt to ignore all that does not tell the classes apart."""
MOST_FEATURES = 512
MOST_WITH_LAYOUT = 256
"""A wider network tells kinds of image apart better by its channel means alone."""
TOKEN_DEPTH = 0.25
"""How far through a transformer's blocks its tokens are read, for the same reason."""


def add_features(model: onnx.ModelProto) -> None:
    """Add the channel means of the first member's early and middle maps, one per resolution.

    A tile may lie anywhere in its image, so segmentation adds each channel's spread. A whole image
    has a layout, so classification adds means of the centre and corners, where there is room.
    A transformer adds the mean of its tokens after its early blocks.
    """
    graph = model.graph
    shapes, leading = static_shapes(graph), _before_the_first_mask(graph)
    new, means, width = Builder(graph, "features"), list[str](), 0
    tiled, maps = len(shapes[graph.output[0].name]) > 3, list[str]()
    for name in _last_map_of_each_size(graph, shapes, leading):
        more = shapes[name][1] * (2 if tiled else 1)
        if len(maps) > 1 and width + more > MOST_FEATURES:
            break
        mean = new.add("GlobalAveragePool", name)
        means += [new.add("Flatten", mean), *([_spread(new, name, mean)] if tiled else [])]
        maps.append(name)
        width += more
    learnt = [name for name in maps if shapes[name][1] > 3 and min(shapes[name][2:]) >= 4][:2]
    more = 2 * sum(shapes[name][1] for name in learnt)
    if not tiled and width + more <= MOST_WITH_LAYOUT:
        means += [_layout(new, name, shapes[name][2:]) for name in learnt]
        width += more
    if tokens := _early_tokens(graph, shapes, leading):
        shape, (batch, _) = shapes[tokens], batch_axes(graph)[tokens]
        channels = 1 if _channels_first(shape, shapes[INPUT_NAME]) else len(shape) - 1
        places = [axis for axis in range(len(shape)) if axis not in (batch, channels)]
        means.append(new.add("ReduceMean", tokens, places, keepdims=0))
        width += shape[channels]
    new.add("Concat", *means, axis=1, name="features")
    graph.node.extend(new.nodes)
    graph.output.append(
        helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", width])
    )


def _spread(new: Builder, name: str, mean: str) -> str:
    centred = new.add("Sub", name, mean)
    variance = new.add("GlobalAveragePool", new.add("Mul", centred, centred))
    return new.add("Flatten", new.add("Sqrt", variance))


def _layout(new: Builder, name: str, size: list[int]) -> str:
    """Each channel's mean over the middle four cells of a 4 × 4 grid, and over its corner cells."""
    cell = [side // 4 for side in size]
    grid = new.add("AveragePool", name, kernel_shape=cell, strides=cell)
    rows, columns = np.floor_divide(size, cell)
    regions = np.zeros((rows, columns, 2))
    regions[1:-1, 1:-1, 0] = regions[:: rows - 1, :: columns - 1, 1] = 1
    weights = new.constant((regions / regions.sum(axis=(0, 1))).reshape(-1, 2), np.float32)
    return new.add("Flatten", new.add("MatMul", new.add("Reshape", grid, [0, 0, -1]), weights))


def _channels_first(shape: list[int], image: list[int]) -> bool:
    """For a grid of tokens: whether its last two axes have the image's proportions."""
    if len(shape) != 4:
        return False
    proportions = np.divide(shape[1:3], shape[2:]) * image[3] / image[2]
    return bool(np.abs(np.log(proportions)).argmin())


def _before_the_first_mask(graph: onnx.GraphProto) -> set[str]:
    """The values on the way from the image to the first masked layer."""
    leading = {markers(graph)[0].input[0]}
    for node in reversed(graph.node):
        if leading.intersection(node.output):
            leading.update(node.input)
    return leading & downstream(graph, [INPUT_NAME], sizes=False)


def _after(graph: onnx.GraphProto, leading: set[str], *operators: str) -> set[str]:
    results = (node.output[0] for node in graph.node if node.op_type in operators)
    return leading & downstream(graph, leading.intersection(results))


def _early_tokens(
    graph: onnx.GraphProto, shapes: dict[str, list[int]], leading: set[str]
) -> str | None:
    """One of the residual sums that hold tokens: in a row, or in a grid that attention has mixed.

    If a mask comes before the first such sum, the last tokens before that mask.
    """
    attended, axes = _after(graph, leading, "Softmax"), batch_axes(graph)
    rows, sums = [], []
    for node in graph.node:
        name = node.output[0]
        rank = len(shapes.get(name, ()))
        if name not in leading or axes.get(name) not in ((0, 1), (1, 1)):
            continue
        if rank == 3:
            rows.append(name)
        residual = node.op_type == "Add" and leading.issuperset(node.input)
        if residual and (rank == 3 or (rank == 4 and name in attended)):
            sums.append(name)
    if sums:
        return str(sums[int(TOKEN_DEPTH * len(sums))])
    return rows[-1] if rows and rows[-1] == markers(graph)[0].input[0] else None


def _last_map_of_each_size(
    graph: onnx.GraphProto, shapes: dict[str, list[int]], leading: set[str]
) -> list[str]:
    """Among `leading`, until a decoder makes the maps grow again."""
    if _after(graph, leading, "Softmax"):
        # Attention's scores are square too, but are no map of the image.
        leading = leading - _after(graph, leading, "MatMul", "Gemm")
    image = shapes[INPUT_NAME][2:]
    # A value with its channels last has the rank of a map, but not the size of one.
    windowed = (node.output[0] for node in graph.node if node.op_type.endswith(("Conv", "Pool")))
    sizes = [image, *(shapes.get(name, [])[2:] for name in windowed)]
    maps: dict[int, str] = {}
    smallest = max(2, image[-2] // DEEPEST_STRIDE)
    for node in graph.node:
        shape = shapes.get(node.output[0], [])
        if (
            node.output[0] in leading
            and len(shape) == 2 + len(image)
            and shape[2:] in sizes
            and shape[-2] >= smallest
        ):
            if maps and node.op_type in ("Resize", "ConvTranspose"):
                break
            maps[shape[-2]] = node.output[0]
    return list(maps.values())
