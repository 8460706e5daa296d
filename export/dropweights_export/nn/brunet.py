"""The Bayesian residual U-Net of Ghoshal et al. (2020), section 4, for images or volumes.

Its stages hand on a stack of feature maps, the skip connections among them. The network is then
a plain sequence, which members can share up to any stage.
"""

from collections.abc import Callable
from functools import partial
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
    """Two normalised convolutions of kernel size 3, beside a shortcut of kernel size 1."""

    def __init__(self, inputs: int, outputs: int, convolution: Convolution, axes: int) -> None:
        super().__init__()
        norm = nn.BatchNorm3d if axes == 3 else nn.BatchNorm2d
        self.branch = nn.Sequential(
            convolution(inputs, outputs, 3),
            norm(outputs),
            Elu(),
            convolution(outputs, outputs, 3),
            norm(outputs),
        )
        self.shortcut = _convolution(inputs, outputs, 1, axes)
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
        pool = functional.max_pool3d if maps[-1].ndim == 5 else functional.max_pool2d
        return (*maps, self.block(pool(maps[-1], 2)))


class Up(Stage):
    def forward(self, maps: Stack) -> Stack:
        *rest, skip, coarse = maps
        joined = torch.cat([skip, functional.interpolate(coarse, scale_factor=2.0)], dim=1)
        return (*rest, self.block(joined))


class Exit(Stage):
    def forward(self, maps: Stack) -> Tensor:
        logits: Tensor = self.block(maps[0])
        return logits


def brunet(
    network: Network, channels: int, classes: int, rate: float, axes: int = 2
) -> nn.Sequential:
    """One member. In its last `masked_stages` stages, all but the shortcuts are DropWeights."""
    numbers, widths, plain = count(), network.widths, partial(_convolution, axes=axes)

    def masked(inputs: int, outputs: int, kernel: int) -> nn.Module:
        return DropWeights(plain(inputs, outputs, kernel), rate, network.granularity)

    def next_kind() -> Convolution:
        return masked if next(numbers) >= network.stages - network.masked_stages else plain

    return nn.Sequential(
        Entry(Residual(channels, widths[0], next_kind(), axes)),
        *(Down(Residual(fine, coarse, next_kind(), axes)) for fine, coarse in pairwise(widths)),
        *(
            Up(Residual(fine + coarse, fine, next_kind(), axes))
            for coarse, fine in pairwise(widths[::-1])
        ),
        Exit(next_kind()(widths[0], classes, 3)),
    )


def _convolution(inputs: int, outputs: int, kernel: int, axes: int) -> nn.Conv2d | nn.Conv3d:
    layer = (nn.Conv3d if axes == 3 else nn.Conv2d)(inputs, outputs, kernel, padding=kernel // 2)
    nn.init.kaiming_normal_(layer.weight)
    return layer
