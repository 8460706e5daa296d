"""From a user's own converted networks to a calibrated release."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from dropweights.calibration.outside_data import Data, divide, read_data
from dropweights.calibration.site_data import request
from dropweights.datasets.names import fold
from dropweights.errors import InputError
from dropweights.prediction import TaskKind
from dropweights.release.manifest import Manifest, Precision, Target
from dropweights.release.store import Release
from dropweights.validation import validating
from dropweights_export.nn.conversion import try_out
from dropweights_export.nn.layers import DropWeights
from dropweights_export.recipes.schema import Serving
from dropweights_export.run_export import describe_ensemble, release_ensemble

PerChannel = float | Sequence[float]


class OwnEnsemble(nn.Module):
    """Copies of `networks`, for the CPU, that read `(pixels / 255 − mean) / std`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, networks: Sequence[nn.Module], mean: PerChannel, std: PerChannel, softmax: bool = True
    ) -> None:
        super().__init__()
        self.softmax = softmax
        self.members = nn.ModuleList(deepcopy(network).cpu().float() for network in networks)
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(np.array(values, np.float32)).view(-1, 1, 1))
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise InputError("mean and std each need one number per input channel: 1 or 3")
        if not (self.std.min() > 0 and (self.mean + self.std).isfinite().all()):
            raise InputError("mean must be finite, and std above 0")
        if self.mean.max() > 1:
            raise InputError("mean and std are for pixels from 0 to 1; divide both by 255")
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        x = (pixels.float() / 255 - self.mean) / self.std
        # Each gets a copy, since a network may change its input in place.
        return torch.stack([self.per_class(member(x.clone())) for member in self.members], dim=1)

    def per_class(self, logits: Tensor) -> Tensor:
        """Under a softmax, one logit that was meant for a sigmoid is the second class's lead."""
        logits = logits[:, None] if logits.ndim == 1 else logits
        lone = self.softmax and logits.shape[1] == 1
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if lone else logits


def export_network(
    networks: nn.Module | Sequence[nn.Module],
    repository: str | Path,
    *,
    name: str,
    classes: Sequence[str],
    size: int,
    mean: PerChannel,
    std: PerChannel,
    trained_on: Data | None,
    held_out: Data,
    independent: bool = False,
    task: TaskKind = "classification",
    interpolation: str = "bilinear",
    segmentation: Mapping[str, Any] | None = None,
    serving: Mapping[str, Any] | None = None,
    referral: Mapping[str, Any] | None = None,
    precision: Precision = "fp32",
    set_name: str = "held-out data",
    notes: str = "",
    seed: int = 0,
) -> Release:
    """Write converted networks, one per member, as the next version of the model `name`.

    `classes` are in the order of the logits. `trained_on` is every image that the networks were
    fitted or chosen on, or None if those are not at hand; `held_out` is images of other patients,
    which certify. `independent` states that each ungrouped one is a different patient.
    `segmentation`, `serving` and `referral` take the keys of a recipe's tables.
    """
    single = isinstance(networks, nn.Module) and not isinstance(networks, nn.ModuleList)
    members: list[Any] = [networks] if single else list(networks)  # type: ignore[arg-type]
    if task not in get_args(TaskKind):
        raise InputError(f"there is no task {task!r}; choose {', '.join(get_args(TaskKind))}")
    ensemble = OwnEnsemble(members, mean, std, softmax=task != "multi-label")
    with validating("serving"):
        settings = Serving.model_validate(serving or {})
    tiled = task == "segmentation"
    if segmentation and not tiled:
        raise InputError("segmentation settings need task='segmentation'")
    trained = [] if trained_on is None else read_data(trained_on, "trained_on", task)
    unseen = read_data(held_out, "held_out", task)
    with validating("referral"):
        target = Target.model_validate(referral or {})
        certificate = request(unseen, target, set_name, independent, "independent=True")
    draft = describe_ensemble(
        ensemble,
        precision,
        name=name,
        task={"kind": task}
        | ({"overlap": min(48, size // 4), **(segmentation or {})} if tiled else {}),
        notes=notes,
        classes=classes,
        eligibility={"modalities": settings.modalities},
        preprocessing={
            "rule": "stretch-tile-1" if tiled else "stretch-resize-1",
            "size": size,
            "channels": len(ensemble.mean),
            "interpolation": interpolation,
        },
        passes=settings.passes,
        mask_seed=seed,
        certificate=certificate,
    )
    if len(set(map(fold, draft.classes))) < len(draft.classes):
        raise InputError("two classes have the same name; give each its own")
    for member in ensemble.members:
        _check_member(ensemble, member, draft)
    images = divide(trained, unseen, draft, settings.unfamiliar)
    return release_ensemble(ensemble, draft, images, Path(repository))


def _check_member(ensemble: OwnEnsemble, member: nn.Module, draft: Manifest) -> None:
    size, channels = draft.preprocessing.size, draft.preprocessing.channels
    called: list[nn.Module] = []
    with nn.modules.module.register_module_forward_pre_hook(lambda it, _: called.append(it)):
        output = try_out(member, (channels, size, size))

    if output.grad_fn and output.grad_fn.name().startswith(("Softmax", "Sigmoid")):
        raise InputError("the network returns probabilities; remove its last softmax or sigmoid")
    expected = (
        (len(draft.classes), size, size) if draft.preprocessing.tiled else (len(draft.classes),)
    )
    if ensemble.per_class(output).shape != (2, *expected):
        raise InputError(
            f"the network returns {tuple(output.shape[1:])} per image, but {draft.task.kind} with "
            f"{len(draft.classes)} classes needs {expected}; check classes and task"
        )
    first = next(it for it in called if isinstance(it, DropWeights | nn.Linear | nn.Conv2d))
    if isinstance(first, DropWeights):
        name = next(name for name, it in member.named_modules() if it is first)
        raise InputError(
            f"cannot export with {name!r} converted: it is the first layer, and the novelty check "
            "reads what comes before any mask; leave the early layers as they are"
        )
