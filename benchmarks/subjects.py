"""The networks that are timed. Random weights, where they have them, do not change their speed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from benchmarks.harness import race
from dropweights.imaging.preprocessing import Preprocessing
from dropweights_export.nn.layers import DropWeights, masked_layers
from dropweights_export.nn.networks import Ensemble, build_ensemble
from dropweights_export.recipes.schema import load_recipe

if TYPE_CHECKING:
    from dropweights.release.store import Release

CLASSES = 4

Contender = Callable[[Tensor], Tensor]
"""Pixels in the host's memory to logits there, [batch, members, passes, classes]."""


@dataclass(frozen=True)
class Subject:
    """Each member is a sequence: its trunk, then dense layers of which all but one are masked."""

    name: str
    ensemble: Ensemble
    preprocessing: Preprocessing
    passes: int
    masks: dict[str, Tensor]

    def __str__(self) -> str:
        return f"{self.name} M={len(self.ensemble.members)} T={self.passes}"

    @property
    def masked(self) -> str:
        layers = masked_layers(self.ensemble.members[0]).values()
        return "dense " + "+".join(str(layer.layer.weight.shape[0]) for layer in layers)

    @property
    def members(self) -> list[nn.Sequential]:
        return cast(list[nn.Sequential], list(self.ensemble.members))

    def pixels(self, batch: int) -> Tensor:
        size, channels = self.preprocessing.size, self.preprocessing.channels
        return torch.randint(256, (batch, channels, size, size), dtype=torch.uint8)

    def feeding(self, contender: Contender, batch: int) -> Callable[[], Tensor]:
        """A call to time. Its images change, or Baal would answer from the last call's cache."""
        batches = cycle([self.pixels(batch), self.pixels(batch)])
        return lambda: contender(next(batches))


def built_in(name: str) -> Subject:
    torch.manual_seed(0)
    recipe = load_recipe(name)
    return _subject(name, build_ensemble(recipe, CLASSES), recipe.input, recipe.serving.passes)


def of_run(folder: Path, release: "Release") -> Subject:
    """A run's weights, under the masks of a release that was exported from it."""
    from dropweights_export.training.run import best_ensemble, read_run  # The GPU trial lacks it.

    ensemble, manifest = best_ensemble(folder, read_run(folder)), release.manifest
    masks = {name: torch.from_numpy(mask) for name, mask in release.masks().items()}
    ensemble.requires_grad_(False)
    return Subject(manifest.name, ensemble, manifest.preprocessing, manifest.passes, masks)


def resnet(*, shared: bool) -> Subject:
    """ResNet-50 under a masked layer of 256 units: three whole networks, or three heads."""
    from torchvision.models import resnet50

    def trunk() -> nn.Module:
        return nn.Sequential(*list(resnet50().children())[:-1], nn.Flatten())

    def member(rate: float) -> nn.Module:
        head = DropWeights(nn.Linear(2048, 256), rate), nn.ReLU(), nn.Linear(256, CLASSES)
        return nn.Sequential(nn.Identity() if shared else trunk(), *head)

    torch.manual_seed(0)
    ensemble = Ensemble([member(rate) for rate in (0.1, 0.3, 0.5)], trunk() if shared else None)
    name = "resnet-50-shared" if shared else "resnet-50"
    return _subject(name, ensemble, Preprocessing(size=224, channels=3), 50)


def fastest(subject: Subject, batch: int, forms: Mapping[str, Contender]) -> str:
    if len(forms) == 1:
        return next(iter(forms))
    calls = {name: subject.feeding(form, batch) for name, form in forms.items()}
    times = race(calls, seconds=0.3, rounds=1)
    return min(times, key=times.__getitem__)


def _subject(name: str, ensemble: Ensemble, preprocessing: Preprocessing, passes: int) -> Subject:
    layers = masked_layers(ensemble)
    masks = {key: torch.rand(passes, *it.mask_shape) >= it.rate for key, it in layers.items()}
    subject = Subject(name, ensemble.requires_grad_(False), preprocessing, passes, masks)
    # Real statistics keep activations in range, and let a wrong fold of them show.
    for path, module in ensemble.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            # At full gain, random residual branches amplify rounding as trained ones do not.
            module.weight.uniform_(0.3, 1).mul_(0.1 if path.endswith("bn3") else 1)
            module.bias.normal_(0, 0.1)
    ensemble.train()(subject.pixels(2))
    ensemble.eval()
    return subject
