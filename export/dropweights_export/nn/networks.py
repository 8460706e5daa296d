"""The built-in networks, and the ensemble that holds several."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from dropweights.errors import InputError
from dropweights_export.nn.backbones import build_backbone
from dropweights_export.nn.brunet import brunet
from dropweights_export.nn.layers import DropWeights
from dropweights_export.recipes.schema import Network, Recipe


class Ensemble(nn.Module):
    """Pixels, [batch, channels, ...], to logits [batch, members, classes].

    For segmentation the logits have the spatial axes too. The members all read the output of
    `shared`, which may be empty. Pixels run from 0 to 255, unless the input rule has `scaled` them.
    """

    def __init__(
        self, members: Sequence[nn.Module], shared: nn.Module | None = None, *, scaled: bool = False
    ) -> None:
        super().__init__()
        self.scaled = scaled
        self.shared = shared or nn.Identity()
        self.members = nn.ModuleList(members)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.shared(pixels if self.scaled else normalise(pixels))
        return torch.stack([member(x) for member in self.members], dim=1)


class JoinedEnsemble(nn.Module):
    """The members of several ensembles, each of which still runs its shared part once."""

    def __init__(self, ensembles: Sequence[Ensemble]) -> None:
        super().__init__()
        self.members = nn.ModuleList(member for it in ensembles for member in it.members)
        self.ensembles = nn.ModuleList(ensembles)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([ensemble(pixels) for ensemble in self.ensembles], dim=1)


def normalise(pixels: Tensor) -> Tensor:
    """About zero mean and unit spread, for scans that are mostly dark."""
    return pixels.float() * (4 / 255) - 1


def build_ensemble(recipe: Recipe, classes: int, *, pretrained: bool = False) -> Ensemble:
    """Untrained members, one per rate. A shared trunk ends where the first mask begins.

    A backbone's frozen part is always shared, and comes first. `pretrained` fetches its weights.
    """
    network, size = recipe.network, recipe.input.size
    if recipe.backbone:
        frozen, tuned, width = build_backbone(recipe.backbone, recipe.input, pretrained=pretrained)
        heads = [_head(network, width, classes, rate) for rate in network.rates]
        if network.shared_trunk:
            return Ensemble([nn.Sequential(*it) for it in heads], nn.Sequential(frozen, *tuned))
        return Ensemble(
            [nn.Sequential(*deepcopy(tuned), *it) for it in heads], nn.Sequential(frozen)
        )
    unmasked = network.stages - network.masked_stages
    members = []
    for rate in network.rates:
        if network.architecture == "brunet":
            members.append(brunet(network, recipe.input.channels, classes, rate, recipe.input.axes))
            continue
        stages = _stages(network, recipe.input.channels, rate)
        width = _output_width(stages, recipe.input.channels, size)
        members.append(nn.Sequential(*stages, *_head(network, width, classes, rate)))
    scaled = recipe.input.intensity is not None
    if network.shared_trunk:
        return Ensemble([it[unmasked:] for it in members], members[0][:unmasked], scaled=scaled)
    return Ensemble(members, scaled=scaled)


def _stages(network: Network, channels: int, rate: float) -> list[nn.Module]:
    """One module per stage, then those that turn the last one's maps into a vector."""
    paper = network.architecture == "paper-cnn"
    depths = network.depths or (1,) * len(network.widths)
    stages: list[nn.Module] = []
    for index, (width, depth) in enumerate(zip(network.widths, depths, strict=True)):
        layers: list[nn.Module] = []
        for step in range(depth):
            stride = 1 if step else 2
            plain = (
                nn.Conv2d(channels, width, 3)
                if paper
                else nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
            )
            masked = index >= len(depths) - network.masked_stages
            layers.append(DropWeights(plain, rate, network.granularity) if masked else plain)
            norm, activation = nn.BatchNorm2d(width), nn.ReLU(inplace=True)
            layers += [activation, norm] if paper else [norm, activation]
            channels = width
        stages.append(nn.Sequential(*layers, *([nn.MaxPool2d(2)] if paper else [])))
    return [*stages, *([] if paper else [nn.AdaptiveAvgPool2d(1)]), nn.Flatten()]


def _head(network: Network, width: int, classes: int, rate: float) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, *network.hidden)):
        layers += [DropWeights(nn.Linear(inputs, outputs), rate, network.granularity), nn.ReLU()]
    return [*layers, nn.Linear(network.hidden[-1], classes)]


def _output_width(stages: Sequence[nn.Module], channels: int, size: int) -> int:
    trunk = nn.Sequential(*stages).eval()
    try:
        width = int(trunk(torch.zeros(1, channels, size, size)).shape[1])
    except RuntimeError:
        raise InputError(f"an input of size {size} is too small for this many stages") from None
    trunk.train()
    return width
