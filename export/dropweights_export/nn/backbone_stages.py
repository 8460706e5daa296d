"""Cutting a `timm` network at the outputs of named modules, by its traced graph."""

from copy import deepcopy
from typing import Any

from torch import fx, nn

from dropweights.errors import InputError


def cut(model: Any, middle: str | None, end: str | None) -> list[nn.Module]:
    """Modules that in turn compute `model` up to its module `end`, or all of it.

    There are two if there is a `middle`, and the first ends with that module.
    """
    if not middle and not end:
        return [model]
    # The wrapper leaves optional arguments, such as attention masks, at their defaults.
    root = nn.Sequential(model)
    graph = _trace(root)
    if not middle:
        return [_part(root, graph, None, end)]
    return [_part(root, graph, None, middle), _part(root, graph, middle, end)]


def _trace(root: nn.Module) -> fx.Graph:
    from timm.models import get_notrace_functions, get_notrace_modules

    leaves = tuple(get_notrace_modules())  # type: ignore[no-untyped-call]
    functions = tuple(get_notrace_functions())  # type: ignore[no-untyped-call]

    class Tracer(fx.Tracer):
        def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
            return isinstance(m, leaves) or super().is_leaf_module(m, module_qualified_name)

    try:
        return Tracer(autowrap_functions=functions).trace(root)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise InputError(
            "this backbone cannot be traced, and so not cut; "
            'set frozen to "all" or "none", and give no output'
        ) from error


def _part(root: nn.Sequential, whole: fx.Graph, start: str | None, end: str | None) -> nn.Module:
    """From the output of `start` to that of `end`. It holds only the weights that it uses."""
    graph, model = deepcopy(whole), root[0]
    pixels = graph.find_nodes(op="placeholder")[0]
    if end:
        graph.output_node().args = (_last_node(model, graph, end),)
    if start:
        with graph.inserting_before(pixels):
            _last_node(model, graph, start).replace_all_uses_with(graph.placeholder("start"))
    for node in reversed(list(graph.nodes)):
        if not node.users and node.op != "output":
            graph.erase_node(node)
    if start and pixels in graph.nodes:
        raise InputError(
            f"the backbone cannot be cut after {start!r}, since what follows needs earlier layers; "
            f"freeze up to a stage that comes before its output, of: {_stages(model)}"
        )
    return fx.GraphModule(root, graph)


def _last_node(model: Any, graph: fx.Graph, name: str) -> fx.Node:
    for node in reversed(graph.nodes):
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        if any(f"{path}.".startswith(f"0.{name}.") for path in paths):
            found: fx.Node = node
            return found
    raise InputError(f"the backbone has no layer {name!r}; its stages are: {_stages(model)}")


def _stages(model: Any) -> str:
    return ", ".join(stage["module"] for stage in getattr(model, "feature_info", ()))
