"""The bound computation in PyTorch, as an expert would tune it.

The trunk runs once, channels last, with batch normalisation folded away. The masked weights are
stacked in advance, so that each dense layer is one product. Where there are several good ways,
each is timed for the batch size, and the fastest is kept.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import takewhile
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

from benchmarks.harness import race
from benchmarks.subjects import Contender, Subject
from dropweights_export.nn.layers import DropWeights, masked_layers
from dropweights_export.nn.networks import normalise

Step = Callable[[Tensor], Tensor]


class Expert:
    def __init__(self, subject: Subject, device: str, dtype: torch.dtype) -> None:
        ensemble = deepcopy(subject.ensemble)
        self._device, self._passes = device, subject.passes
        self._trunks = _Trunks(ensemble, dtype).eval().to(device, dtype)
        self._trunks.to(memory_format=torch.channels_last)

        masks = {it: subject.masks[name] for name, it in masked_layers(ensemble).items()}
        heads = [list(masked_layers(member).values()) for member in ensemble.members]
        # For each depth, weights [members, passes, outputs, inputs] and biases that broadcast.
        layers = [
            (
                torch.stack([it.layer.weight * masks[it] / (1 - it.rate) for it in depth]),
                torch.stack([it.layer.bias for it in depth])[:, None, None],
            )
            for depth in zip(*heads, strict=True)
        ]
        last = [cast(nn.Linear, member[-1]) for member in subject.members]
        layers.append(
            (
                torch.stack([it.weight for it in last])[:, None],
                torch.stack([it.bias for it in last])[:, None, None],
            )
        )
        self._first, *self._rest = [(w.to(device, dtype), b.to(device, dtype)) for w, b in layers]

    @torch.inference_mode()
    def tuned(self, pixels: Tensor, compiled: bool = False) -> tuple[Contender, str]:
        """The fastest form for batches like `pixels`, and its description."""
        pixels = pixels.to(self._device)
        trunk_name, trunks = _fastest(self._trunk_forms(pixels, compiled), pixels)
        product_name, product = _fastest(self._product_forms(len(pixels)), trunks(pixels))

        @torch.inference_mode()
        def run(pixels: Tensor) -> Tensor:
            y = torch.unflatten(product(trunks(pixels.to(self._device))), 2, (self._passes, -1))
            y = y.transpose(1, 2) + self._first[1]
            for weights, bias in self._rest:
                y = (y.relu_() @ weights.mT).add_(bias)
            return y.permute(2, 0, 1, 3).float().cpu()

        return run, f"{trunk_name}, {product_name}"

    def _trunk_forms(self, pixels: Tensor, compiled: bool) -> dict[str, Step]:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(self._trunks, pixels, check_trace=False)  # type: ignore[no-untyped-call]
            frozen = torch.jit.optimize_for_inference(traced)
        forms: dict[str, Step] = {"eager": self._trunks, "frozen": frozen}
        if compiled:
            torch.compiler.reset()
            options: dict[str, Any] = {"freezing": True, "triton.cudagraphs": pixels.is_cuda}
            forms["compiled"] = torch.compile(self._trunks, dynamic=False, options=options)
        return forms

    def _product_forms(self, batch: int) -> dict[str, Step]:
        """[members, batch, inputs] to [members, batch, passes × outputs]."""
        wide = self._first[0].flatten(1, 2)
        tall = wide.mT.contiguous()
        forms: dict[str, Step] = {
            "x @ W": lambda x: x @ tall,
            "x @ W.T": lambda x: x @ wide.mT,
            "W @ x.T": lambda x: (wide @ x.mT).mT,
        }
        if wide.is_cpu and wide.dtype == torch.float32 and torch._C._has_mkldnn:
            onednn = torch.ops.mkldnn
            packed = [onednn._reorder_linear_weight(weights, batch) for weights in wide]
            linear = partial(
                onednn._linear_pointwise, B=None, attr="none", scalars=[], algorithm=""
            )
            forms["packed"] = lambda x: torch.stack(list(map(linear, x, packed)))
        return forms


class _Trunks(nn.Module):
    """Pixels to what the first masked layers read, [members, batch, inputs]."""

    def __init__(self, ensemble: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.shared = _folded([ensemble.shared])
        self.members = nn.ModuleList(
            _folded(list(takewhile(lambda layer: not isinstance(layer, DropWeights), member)))
            for member in ensemble.members
        )

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.shared(normalise(pixels).to(self.dtype, memory_format=torch.channels_last))
        return torch.stack([member(x) for member in self.members])


def _folded(trunk: Sequence[nn.Module]) -> nn.Module:
    """Pool before ReLU and normalisation, and fold normalisation into either neighbour."""
    layers: list[nn.Module] = []
    for layer in _flat(trunk):
        match layers[-2:], layer:
            case [nn.ReLU(), nn.BatchNorm2d() as norm], nn.MaxPool2d() if norm.weight.min() > 0:
                layers.insert(-2, layer)
            case [_, nn.BatchNorm2d() as norm], nn.Conv2d(padding=(0, 0), bias=Tensor()):
                layers[-1] = _absorb(norm, layer)
            case _:
                layers.append(layer)
    return fuse(nn.Sequential(*layers).eval()).requires_grad_(False)


def _absorb(norm: Any, convolution: Any) -> Any:
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    shift = norm.bias - norm.running_mean * scale
    convolution.bias += functional.linear(shift, convolution.weight.sum(dim=(2, 3)))
    convolution.weight *= scale[:, None, None]
    return convolution


def _flat(modules: Sequence[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        yield from _flat(list(module)) if isinstance(module, nn.Sequential) else [module]


def _fastest(forms: Mapping[str, Step], x: Tensor) -> tuple[str, Step]:
    def finished(form: Step) -> None:
        form(x)
        if x.is_cuda:
            torch.cuda.synchronize(x.device)

    calls = {name: partial(finished, form) for name, form in forms.items()}
    for call in [*calls.values()] * 2:  # TorchScript optimises during its first calls.
        call()
    times = race(calls, seconds=0.2, rounds=2)
    best = min(times, key=times.__getitem__)
    return best, forms[best]
