"""The Bayesian residual U-Net of Ghoshal et al. (2020), section 4.

Its stages hand on a stack of feature maps, the skip connections among them. The network is then
a plain sequence, which members can share up to any stage.
"""

from collections.abc import Callable
from itertools import count, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropweights_export.nn.elu import Elu
from dropweights_export.nn.layers import DropWeights
from dropweights_export.recipes.schema import Network

Stack = tuple[Tensor, ...]
Convolution = Callable[[int, int, int], nn.Module]
"""Makes a layer from its inputs, outputs and kernel size."""


class Residual(nn.Module):
    """Two normalised 3×3 convolutions, beside a 1×1 shortcut."""

    def __init__(self, inputs: int, outputs: int, convolution: Convolution) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(inputs, outputs, 3),
            nn.BatchNorm2d(outputs),
            Elu(),
            convolution(outputs, outputs, 3),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = _convolution(inputs, outputs, 1)
        self.activation = Elu()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.activation(self.branch(x) + self.shortcut(x))
        return result


class Stage(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block


class Entry(Stage):
    def forward(self, image: Tensor) -> Stack:
        return (self.block(image),)


class Down(Stage):
    def forward(self, maps: Stack) -> Stack:
        return (*maps, self.block(functional.max_pool2d(maps[-1], 2)))


class Up(Stage):
    def forward(self, maps: Stack) -> Stack:
        *rest, skip, coarse = maps
        joined = torch.cat([skip, functional.interpolate(coarse, scale_factor=2.0)], dim=1)
        return (*rest, self.block(joined))


class Exit(Stage):
    def forward(self, maps: Stack) -> Tensor:
        logits: Tensor = self.block(maps[0])
        return logits


def brunet(network: Network, channels: int, classes: int, rate: float) -> nn.Sequential:
    """One member. The 3×3 convolutions of its last `masked_stages` stages are DropWeights."""
    numbers, widths = count(), network.widths

    def masked(inputs: int, outputs: int, kernel: int) -> nn.Module:
        return DropWeights(_convolution(inputs, outputs, kernel), rate, network.granularity)

    def next_kind() -> Convolution:
        return masked if next(numbers) >= network.stages - network.masked_stages else _convolution

    return nn.Sequential(
        Entry(Residual(channels, widths[0], next_kind())),
        *(Down(Residual(fine, coarse, next_kind())) for fine, coarse in pairwise(widths)),
        *(
            Up(Residual(fine + coarse, fine, next_kind()))
            for coarse, fine in pairwise(widths[::-1])
        ),
        Exit(next_kind()(widths[0], classes, 3)),
    )


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    nn.init.kaiming_normal_(layer.weight)
    return layer
