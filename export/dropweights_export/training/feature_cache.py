"""Running the frozen part of a backbone once per image, instead of once per epoch."""

import torch
from torch import Tensor, nn

from dropweights_export.nn.networks import Ensemble, normalise
from dropweights_export.recipes.schema import Augmentation
from dropweights_export.training.partition import Partition
from dropweights_export.training.sampling import Labelled, draw

MOST_BYTES = 4 * 2**30
BATCH = 8


class Remainder(nn.Module):
    """The ensemble's own layers after the frozen ones: from `frozen_outputs` to logits."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.shared = nn.Sequential(*list(ensemble.shared.children())[1:])
        self.members = ensemble.members

    def forward(self, outputs: Tensor) -> Tensor:
        x = self.shared(outputs.float())
        return torch.stack([member(x) for member in self.members], dim=1)


@torch.no_grad()
def frozen_outputs(ensemble: Ensemble, pixels: Tensor) -> Tensor:
    """Only the result is rounded to bf16: rounded at each layer, it would drift from serving's."""
    frozen, outputs = next(ensemble.shared.children()), torch.empty(0)
    for start in range(0, len(pixels), BATCH):
        found = frozen(normalise(pixels[start : start + BATCH]))
        if not start:
            layout = torch.channels_last if found.ndim == 4 else torch.contiguous_format
            shape = (len(pixels), *found.shape[1:])
            outputs = torch.empty(
                shape, dtype=torch.bfloat16, device=found.device, memory_format=layout
            )
        outputs[start : start + BATCH] = found
    return outputs


def cached(
    ensemble: Ensemble, parts: Partition, validation: Labelled
) -> tuple[nn.Module, Labelled | None, Labelled]:
    """What to train, the cached training part, and the validation part to go with them.

    There is no cache where augmentation would make it wrong, or where it would not fit.
    """
    recipe, (pixels, truth) = parts.objective.recipe, validation
    backbone = recipe.backbone
    if backbone and backbone.frozen != "none" and recipe.augmentation == Augmentation():
        images = len(parts.rows("train")) + len(pixels)
        if images * frozen_outputs(ensemble, pixels[:1]).nbytes <= MOST_BYTES:
            training = draw(parts, "train", pixels.device)
            return (
                Remainder(ensemble),
                (frozen_outputs(ensemble, training[0]), training[1]),
                (frozen_outputs(ensemble, pixels), truth),
            )
    return ensemble, None, validation
