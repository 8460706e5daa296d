"""DropWeights layers: `W ⊙ mask / (1 − rate)`, with biases left alone.

While training, a layer draws fresh noise at every step. In evaluation it applies its `mask`,
or with none its mean weights. A mask that drops whole inputs makes the layer MC-Dropout.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropweights.graph.builder import MARKER_DOMAIN
from dropweights.release.manifest import Granularity, MaskedLayer
from dropweights.release.masks import mask_shape

MASKS_PER_BATCH = 4

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Transposed = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
Maskable = nn.Linear | Convolution | Transposed


class DropWeights(nn.Module):
    """Wraps a linear layer, a convolution or a transposed convolution, whose weights it keeps."""

    def __init__(self, layer: Maskable, rate: float, granularity: Granularity = "weight") -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"the rate must be at least 0 and below 1, not {rate}")
        if not isinstance(layer, nn.Linear) and (
            layer.groups != 1 or layer.padding_mode != "zeros"
        ):
            raise ValueError("a masked convolution needs one group and zero padding")
        self.layer = layer
        self.rate = rate
        self.granularity: Granularity = granularity
        self.mask: Tensor | None = None
        self.marker: str | None = None
        """While exporting, the name of the mask input that this layer will get."""

    @property
    def mask_shape(self) -> tuple[int, ...]:
        """The shape of one pass's mask, which broadcasts to the weights."""
        transposed = isinstance(self.layer, Transposed)
        return mask_shape(self.layer.weight.shape, self.granularity, transposed)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, keep = self.layer.weight, self.layer.bias, 1 - self.rate
        if self.marker:
            return self._marker_node(x)
        if self.mask is not None:
            return self._linear_map(x, weight * self.mask / keep, bias)
        if not self.training or not self.rate:
            return self._linear_map(x, weight, bias)
        if self.granularity == "input":
            drop = functional.dropout if weight.ndim == 2 else _spatial("dropout", weight)
            return self._linear_map(drop(x, self.rate), weight, bias)
        if weight.ndim > 2:
            # All of an image's pixels share one mask, which noise drawn per output would not mimic.
            parts = torch.chunk(x, MASKS_PER_BATCH)
            dropped = (functional.dropout(weight, self.rate) for _ in parts)
            return torch.cat(
                [self._linear_map(*it, bias) for it in zip(parts, dropped, strict=True)]
            )
        # The Gaussian with the masked sum's mean and variance (Ghoshal et al. 2020, §3.1) gives
        # each image its own noise for the cost of one more product.
        mean = self._linear_map(x, weight, bias)
        variance = self._linear_map(x.square(), weight.square(), None) * (self.rate / keep)
        return mean + (variance + 1e-8).sqrt().to(mean.dtype) * torch.randn_like(mean)

    def _linear_map(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer = self.layer
        if isinstance(layer, nn.Linear):
            return functional.linear(x, weight, bias)
        settings = {"stride": layer.stride, "padding": layer.padding, "dilation": layer.dilation}
        if isinstance(layer, Transposed):
            convolve = _spatial("conv_transpose", weight)
            return convolve(x, weight, bias, output_padding=layer.output_padding, **settings)
        return _spatial("conv", weight)(x, weight, bias, **settings)

    def _marker_node(self, x: Tensor) -> Tensor:
        """A stand-in node in the ONNX graph, which `passes.expand_passes` replaces."""
        layer = self.layer
        attributes: dict[str, Any] = {
            "mask": str(self.marker),
            "mask_shape": list(self.mask_shape),
        }
        if not isinstance(layer, nn.Linear):
            attributes["operator"] = "ConvTranspose" if layer.transposed else "Conv"
            attributes["strides"] = list(layer.stride)
            attributes["pads"] = _pads(layer)
            attributes["dilations"] = list(layer.dilation)
            if layer.transposed:
                attributes["output_padding"] = list(layer.output_padding)
        scaled = layer.weight / (1 - self.rate)
        return torch.onnx.ops.symbolic(
            f"{MARKER_DOMAIN}::Masked",
            [x, scaled] if layer.bias is None else [x, scaled, layer.bias],
            attributes,
            dtype=x.dtype,
            shape=self._linear_map(x, scaled, None).shape,
            version=1,
        )


def _spatial(function: str, weight: Tensor) -> Callable[..., Tensor]:
    """The variant of one of PyTorch's functions for as many spatial axes as `weight` has."""
    variant: Callable[..., Tensor] = getattr(functional, f"{function}{weight.ndim - 2}d")
    return variant


def _pads(layer: Convolution | Transposed) -> list[int]:
    """The padding at the start of each axis, and then at the end of each."""
    if not isinstance(layer.padding, str):
        return list(layer.padding) * 2
    reaches = zip(layer.kernel_size, layer.dilation, strict=True)
    totals = [(size - 1) * step if layer.padding == "same" else 0 for size, step in reaches]
    return [total // 2 for total in totals] + [(total + 1) // 2 for total in totals]


def masked_layers(network: nn.Module) -> dict[str, DropWeights]:
    """Each DropWeights layer, under the name of its mask input."""
    layers: dict[str, DropWeights] = {}
    for path, module in network.named_modules():
        if isinstance(module, DropWeights):
            name = f"mask_{path.replace('.', '_')}"
            while name in layers:  # `a.b` beside `a_b`.
                name += "_"
            layers[name] = module
    return layers


def describe_masks(network: nn.Module) -> tuple[MaskedLayer, ...]:
    return tuple(
        MaskedLayer(name=name, shape=it.mask_shape, rate=it.rate, granularity=it.granularity)
        for name, it in masked_layers(network).items()
    )


@contextmanager
def using_masks(network: nn.Module, masks: Sequence[Tensor]) -> Iterator[None]:
    """Run one pass: `masks` holds one mask per layer, in the order of `masked_layers`."""
    layers = masked_layers(network).values()
    try:
        for layer, mask in zip(layers, masks, strict=True):
            layer.mask = mask
        yield
    finally:
        for layer in layers:
            layer.mask = None
