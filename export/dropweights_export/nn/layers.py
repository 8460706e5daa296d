"""DropWeights layers: `W ⊙ mask / (1 − rate)`, with biases left alone.

While training, a layer draws fresh noise at every step. In evaluation it applies its `mask`,
or with none its mean weights. A mask that drops whole inputs makes the layer MC-Dropout.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropweights.graph.builder import MARKER_DOMAIN
from dropweights.release.manifest import Granularity, MaskedLayer

MASKS_PER_BATCH = 4


class DropWeights(nn.Module):
    """Wraps a linear or convolutional layer, whose weights it keeps."""

    def __init__(
        self, layer: nn.Linear | nn.Conv2d, rate: float, granularity: Granularity = "weight"
    ) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise ValueError(f"the rate must be at least 0 and below 1, not {rate}")
        if isinstance(layer, nn.Conv2d) and (layer.groups != 1 or layer.padding_mode != "zeros"):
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
        outputs, inputs, *kernel = self.layer.weight.shape
        if self.granularity == "weight":
            return (outputs, inputs, *kernel)
        return (1, inputs, *(1 for _ in kernel))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, keep = self.layer.weight, self.layer.bias, 1 - self.rate
        if self.marker:
            return self._marker_node(x)
        if self.mask is not None:
            return self._linear_map(x, weight * self.mask / keep, bias)
        if not self.training or not self.rate:
            return self._linear_map(x, weight, bias)
        if self.granularity == "input":
            drop = functional.dropout if weight.ndim == 2 else functional.dropout2d
            return self._linear_map(drop(x, self.rate), weight, bias)
        if weight.ndim == 4:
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
        return functional.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation)

    def _marker_node(self, x: Tensor) -> Tensor:
        """A stand-in node in the ONNX graph, which `passes.expand_passes` replaces."""
        layer = self.layer
        attributes: dict[str, Any] = {
            "mask": str(self.marker),
            "mask_shape": list(self.mask_shape),
        }
        if isinstance(layer, nn.Conv2d):
            attributes["strides"] = list(layer.stride)
            attributes["pads"] = _pads(layer)
            attributes["dilations"] = list(layer.dilation)
        scaled = layer.weight / (1 - self.rate)
        return torch.onnx.ops.symbolic(
            f"{MARKER_DOMAIN}::Masked",
            [x, scaled] if layer.bias is None else [x, scaled, layer.bias],
            attributes,
            dtype=x.dtype,
            shape=self._linear_map(x, scaled, None).shape,
            version=1,
        )


def _pads(layer: nn.Conv2d) -> list[int]:
    """Top, left, bottom and right."""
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
