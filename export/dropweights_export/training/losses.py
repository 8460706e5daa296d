"""What training minimises, and how an epoch is judged."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropweights.datasets.names import class_named
from dropweights.errors import InputError
from dropweights_export.recipes.schema import Augmentation, Recipe
from dropweights_export.training.augmentation import augment
from dropweights_export.training.run import Epoch
from dropweights_export.training.sampling import Labelled


def class_weights(recipe: Recipe, classes: Sequence[str]) -> Tensor:
    """One per class, and 1 where the recipe gives none. Letter case does not matter."""
    given = {
        class_named(name, classes, "training.class_weights"): weight
        for name, weight in recipe.training.class_weights.items()
    }
    return torch.tensor([given.get(name, 1.0) for name in classes])


def training_loss(ensemble: nn.Module, batch: Labelled, weights: Tensor, recipe: Recipe) -> Tensor:
    """The mean of the members' own losses: none is trained to make up for another.

    The true class's weight multiplies the cross-entropy (Ghoshal and Tucker 2020, eq. 8).
    """
    images, classes = batch[0], len(weights)
    truth = functional.one_hot(batch[1].long(), classes).movedim(-1, 1).float()
    if not recipe.backbone or recipe.augmentation != Augmentation():
        images, truth = augment(images, truth, recipe.augmentation)
    if images.ndim == 4:
        images = images.contiguous(memory_format=torch.channels_last)
    with mixed_precision(images.device):
        logits = ensemble(images)
    log_p = logits.float().contiguous().log_softmax(2)
    truth, smoothing = truth[:, None], recipe.training.label_smoothing
    each = -(log_p * (truth * (1 - smoothing) + smoothing / classes)).sum(2)
    if recipe.training.class_weights:
        each = each * (truth.movedim(2, -1) @ weights)
    loss: Tensor = each.mean()
    if recipe.segmentation and recipe.segmentation.dice_weight:
        loss = loss + recipe.segmentation.dice_weight * dice_loss(log_p.exp(), truth)
    return loss


def dice_loss(probabilities: Tensor, truth: Tensor) -> Tensor:
    """1 − soft Dice (Ghoshal et al. 2020, eq. 31), averaged over images and foreground classes.

    Both are [..., classes, height, width].
    """
    shared = (probabilities * truth).sum((-2, -1))
    total = probabilities.sum((-2, -1)) + truth.sum((-2, -1))
    return 1 - ((2 * shared + 1) / (total + 1))[..., 1:].mean()


@torch.no_grad()
def validate(ensemble: nn.Module, validation: Labelled, training_loss: float) -> Epoch:
    ensemble.eval()
    loss = correct = 0.0
    for pixels, labels in zip(*(torch.split(tensor, 16) for tensor in validation), strict=True):
        logits = ensemble(pixels)
        log_mean = logits.log_softmax(2).logsumexp(1) - math.log(logits.shape[1])
        loss += float(functional.nll_loss(log_mean, labels.long(), reduction="sum"))
        correct += int((log_mean.argmax(1) == labels).sum())
    if not math.isfinite(training_loss + loss):
        raise InputError("training diverged; lower the recipe's learning_rate")
    count = validation[1].numel()
    return Epoch(
        training_loss=training_loss,
        validation_loss=loss / count,
        validation_accuracy=correct / count,
    )


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16, where the processor has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bf16(device))


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
