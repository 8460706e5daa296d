"""All that training does differently per task: its classes, samples, loss and validation."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dropweights.datasets.examples import Example, class_indices, finding_matrix
from dropweights.datasets.label_maps import read_mask
from dropweights.datasets.names import class_named
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import ModelInput
from dropweights.tasks.tiling import as_tile
from dropweights_export.recipes.schema import Recipe

Truth = NDArray[Any]


class Objective:
    """One class per image. Logits are [batch, members, classes], with any spatial axes after."""

    samples_per_image = 1
    fewest_classes = 2

    def __init__(self, recipe: Recipe, examples: Sequence[Example]) -> None:
        self.recipe = recipe
        self.classes = self._classes(examples)
        given = {
            class_named(name, self.classes, "training.class_weights"): weight
            for name, weight in recipe.training.class_weights.items()
        }
        self.weights = torch.tensor([given.get(name, 1.0) for name in self.classes])

    @property
    def capped_classes(self) -> tuple[str, ...]:
        """The classes that can be missed."""
        return self.classes

    def _classes(self, examples: Sequence[Example]) -> tuple[str, ...]:
        return tuple(sorted({example.label for example in examples}))

    def strata(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        """The class that each image is recorded and balanced under."""
        return class_indices(examples, self.classes)

    def truths(self, examples: Sequence[Example], inputs: Sequence[ModelInput]) -> list[Truth]:
        return list(class_indices(examples, self.classes))

    def classes_in(self, truth: Truth) -> list[str]:
        """The classes that one image shows."""
        return [self.classes[index] for index in np.unique(truth)]

    def samples(self, pixels: Pixels, truth: Truth) -> Iterator[tuple[Pixels, Truth]]:
        """What an epoch takes from one image. Random choices follow PyTorch's seed."""
        yield pixels, truth

    def targets(self, truth: Tensor) -> Tensor:
        """A batch's truth as floats that augmentation can move: [batch, classes, ...]."""
        return functional.one_hot(truth.long(), len(self.classes)).movedim(-1, 1).float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean of the members' own losses: none is trained to make up for another.

        The true class's weight multiplies the cross-entropy (Ghoshal and Tucker 2020, eq. 8).
        """
        targets, smoothing = targets[:, None], self.recipe.training.label_smoothing
        smooth = targets * (1 - smoothing) + smoothing / len(self.classes)
        each = -(logits.log_softmax(2) * smooth).sum(2)
        if self.recipe.training.class_weights:
            each = each * (targets.movedim(2, -1) @ self.weights.to(logits.device))
        return each.mean()

    def judge(self, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """For each known label: the ensemble's negative log-likelihood, and whether it is right."""
        log_mean = logits.log_softmax(2).logsumexp(1) - math.log(logits.shape[1])
        losses = functional.nll_loss(log_mean, truth.long(), reduction="none")
        return losses, log_mean.argmax(1) == truth


class MultiLabelObjective(Objective):
    """A sigmoid per finding. A truth is 1 or 0, or NaN where it is not known and so left out."""

    fewest_classes = 1

    def _classes(self, examples: Sequence[Example]) -> tuple[str, ...]:
        return tuple(
            sorted({name for it in examples if it.findings for name in it.findings.present})
        )

    def strata(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        return np.zeros(len(examples), np.int64)

    def truths(self, examples: Sequence[Example], inputs: Sequence[ModelInput]) -> list[Truth]:
        answers = finding_matrix(examples, self.classes)
        return list(np.where(answers < 0, np.nan, answers).astype(np.float32))

    def classes_in(self, truth: Truth) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(truth == 1)]

    def targets(self, truth: Tensor) -> Tensor:
        return truth

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A finding's weight multiplies the loss of the images that have it."""
        targets, smoothing = (
            targets[:, None].expand_as(logits),
            self.recipe.training.label_smoothing,
        )
        known = ~targets.isnan()
        smooth = targets.nan_to_num() * (1 - smoothing) + smoothing / 2
        total = functional.binary_cross_entropy_with_logits(
            logits,
            smooth,
            known.float(),
            reduction="sum",
            pos_weight=self.weights.to(logits.device),
        )
        return total / known.sum().clamp_min(1)

    def judge(self, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        known = ~truth.isnan()
        each = logits.transpose(1, 2)[known]
        return super().judge(torch.stack([torch.zeros_like(each), each], dim=2), truth[known])


class SegmentationObjective(Objective):
    """One class per pixel, learnt on random crops."""

    def __init__(self, recipe: Recipe, examples: Sequence[Example]) -> None:
        assert recipe.segmentation
        self.settings, self.samples_per_image = recipe.segmentation, recipe.segmentation.crops
        super().__init__(recipe, examples)

    @property
    def capped_classes(self) -> tuple[str, ...]:
        return self.classes[1:]

    def _classes(self, examples: Sequence[Example]) -> tuple[str, ...]:
        return self.settings.classes

    def strata(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        return np.zeros(len(examples), np.int64)

    def truths(self, examples: Sequence[Example], inputs: Sequence[ModelInput]) -> list[Truth]:
        pairs = zip(examples, inputs, strict=True)
        return [it.from_source(read_mask(e, it.source_shape, len(self.classes))) for e, it in pairs]

    def samples(self, pixels: Pixels, truth: Truth) -> Iterator[tuple[Pixels, Truth]]:
        shape = self.settings.crop_shape(truth.ndim)
        room = np.subtract(truth.shape, shape).clip(0).tolist()
        for _ in range(self.samples_per_image):
            corner = [slice(int(torch.randint(spare + 1, ())), None) for spare in room]
            yield as_tile(pixels[:, *corner], (len(pixels), *shape)), as_tile(truth[*corner], shape)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        overlap = dice_loss(logits.softmax(2).flatten(3), targets[:, None].flatten(3))
        return super().loss(logits, targets) + self.settings.dice_weight * overlap


def objective_of(recipe: Recipe, examples: Sequence[Example]) -> Objective:
    """The objective of the recipe's task, with the classes that it learns from `examples`."""
    objectives = {
        "classification": Objective,
        "multi-label": MultiLabelObjective,
        "segmentation": SegmentationObjective,
    }
    return objectives[recipe.task](recipe, examples)


def dice_loss(probabilities: Tensor, truth: Tensor) -> Tensor:
    """1 − soft Dice (Ghoshal et al. 2020, eq. 31), averaged over images and foreground classes.

    Both are [..., classes, pixels].
    """
    shared = (probabilities * truth).sum(-1)
    total = probabilities.sum(-1) + truth.sum(-1)
    return 1 - ((2 * shared + 1) / (total + 1))[..., 1:].mean()
