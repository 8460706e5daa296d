"""Giving a trained network DropWeights layers, and refusing those that would not work."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor, nn

from dropweights.errors import InputError
from dropweights.release.manifest import Granularity
from dropweights_export.nn.layers import DropWeights, Maskable

Network = TypeVar("Network", bound=nn.Module)


def convert(
    network: Network,
    layers: str | Iterable[str],
    *,
    rate: float,
    shape: Sequence[int],
    granularity: Granularity = "weight",
) -> Network:
    """A copy of `network` in which the named layers are DropWeights, with the weights they had.

    `layers` are names from `network.named_modules()`. `shape` is one input's channels and sides,
    for a trial run. The copy keeps the mode, device and frozen parameters of `network`.
    """
    names = [layers] if isinstance(layers, str) else list(layers)
    if not names:
        raise InputError("no layer was given; name at least one from network.named_modules()")
    if granularity not in get_args(Granularity):
        raise InputError(f"the granularity is 'weight' or 'input', not {granularity!r}")
    converted = deepcopy(network)
    # A layer may be registered under several names, and must be masked under all of them.
    modules = dict(converted.named_modules(remove_duplicate=False))
    for layer, name in {_find(modules, name): name for name in names}.items():
        try:
            masked = DropWeights(layer, rate, granularity).train(layer.training)
        except ValueError as error:
            raise _refusal(name, str(error)) from None
        for alias in (alias for alias, module in modules.items() if module is layer):
            converted.set_submodule(alias, masked)
    try_out(converted, shape)
    return converted


def try_out(network: nn.Module, shape: Sequence[int]) -> Tensor:
    """The output for two random inputs. Raises unless every DropWeights layer has a say in it."""
    names = {it: name for name, it in network.named_modules() if isinstance(it, DropWeights)}
    if not names:
        raise InputError("the network has no DropWeights layer; pass what convert() returns")
    x = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    x = x.to(next(iter(names)).layer.weight).requires_grad_()
    probes = {layer: x.new_zeros((), requires_grad=True) for layer in names}

    def watch(masked: DropWeights, inputs: tuple[Tensor], y: Tensor) -> Tensor:
        own = masked.layer(*inputs)
        if own.shape != y.shape or not torch.allclose(own, y, atol=1e-5, equal_nan=True):
            kind = type(masked.layer).__name__
            raise _refusal(names[masked], f"this {kind} does more than apply its weights")
        return y + probes[masked]

    with _evaluating(network), torch.enable_grad(), ExitStack() as hooks:
        # First without hooks, since PyTorch's transformer layers take another path with them.
        output = _run(network, x, names)
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(watch))
        total = _run(network, x, names).sum() + x.sum()
        effects = torch.autograd.grad(total, list(probes.values()), allow_unused=True)
    for name, effect in zip(names.values(), effects, strict=True):
        if effect is None:
            raise _refusal(name, "in evaluation, forward never calls it or never uses its result")
    return output


def _run(network: nn.Module, x: Tensor, names: dict[DropWeights, str]) -> Tensor:
    try:
        output: Any = network(x.clone())
    except AttributeError as error:
        if not isinstance(error.obj, DropWeights):
            raise
        why = f"the network reads its {error.name} directly, which would bypass the mask"
        raise _refusal(names[error.obj], why) from None
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"the network fails on an input of shape {tuple(x.shape[1:])}: {cause}"
        ) from error
    if not isinstance(output, Tensor):
        raise InputError(
            f"the network returns a {type(output).__name__}; "
            "wrap it in a module that returns only the logits"
        )
    return output


def _find(modules: dict[str, nn.Module], name: str) -> Maskable:
    layer = modules.get(name) if name else None
    if isinstance(layer, DropWeights) or isinstance(
        modules.get(str(name).rpartition(".")[0]), DropWeights
    ):
        raise _refusal(name, "it has already been converted")
    if isinstance(layer, Maskable):
        return layer
    maskable = {key: module for key, module in modules.items() if isinstance(module, Maskable)}
    # The first layer is no help, since export needs unmasked features from before any mask.
    usable = [key for key, module in maskable.items() if getattr(module, "groups", 1) == 1][1:]
    if layer is None:
        why, others = "there is no such layer", get_close_matches(str(name), usable)
    else:
        why = f"it is a {type(layer).__name__}, not a linear layer or a convolution"
        others = [key for key in usable if key.startswith(f"{name}.")]
    hint = ", ".join(map(repr, (others or usable)[-3:]))
    raise _refusal(name, f"{why}; try {hint}" if hint else why)


def _refusal(name: str, why: str) -> InputError:
    return InputError(f"cannot convert {name!r}: {why}")


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    try:
        network.eval()
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
