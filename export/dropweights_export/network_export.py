"""From a user's own converted networks to a calibrated release."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dropweights.calibration.outside_data import Data, divide, read_data
from dropweights.calibration.outside_network import (
    InputScaling,
    PerChannel,
    check_logits,
    check_task,
    describe_network,
    input_scaling,
    is_lone_logit,
)
from dropweights.calibration.site_data import request
from dropweights.errors import InputError
from dropweights.prediction import TaskKind
from dropweights.release.manifest import Manifest, Precision, Target
from dropweights.release.store import Release
from dropweights.validation import validating
from dropweights_export.nn.conversion import try_out
from dropweights_export.nn.layers import DropWeights, Maskable, describe_masks
from dropweights_export.recipes.schema import Serving
from dropweights_export.run_export import release_ensemble


class OwnEnsemble(nn.Module):
    """Copies of `networks` for the CPU, from `pixels` to [batch, members, classes, ...]."""

    def __init__(
        self,
        networks: Sequence[nn.Module],
        scaling: InputScaling,
        task: TaskKind = "classification",
    ) -> None:
        super().__init__()
        self.task: TaskKind = task
        self.members = nn.ModuleList(deepcopy(network).cpu().float() for network in networks)
        self.gain, self.offset = (
            nn.Buffer(torch.tensor(it)) for it in (scaling.gain, scaling.offset)
        )
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels.float() * self.gain + self.offset
        # Each gets a copy, since a network may change its input in place.
        return torch.stack([self._per_class(member(x.clone())) for member in self.members], dim=1)

    def _per_class(self, logits: Tensor) -> Tensor:
        logits = logits[:, None] if logits.ndim == 1 else logits
        lone = is_lone_logit(logits.shape[1], self.task)
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if lone else logits


def export_network(
    networks: nn.Module | Sequence[nn.Module],
    repository: str | Path,
    *,
    name: str,
    classes: Sequence[str],
    size: int | tuple[int, ...],
    trained_on: Data | None,
    held_out: Data,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    preprocessing: Mapping[str, Any] | None = None,
    independent: bool = False,
    task: TaskKind = "classification",
    interpolation: str = "bilinear",
    segmentation: Mapping[str, Any] | None = None,
    serving: Mapping[str, Any] | None = None,
    referral: Mapping[str, Any] | None = None,
    eligibility: Mapping[str, Any] | None = None,
    class_codes: Mapping[str, Mapping[str, str]] | None = None,
    precision: Precision = "fp32",
    set_name: str = "held-out data",
    notes: str = "",
    seed: int = 0,
) -> Release:
    """Write converted networks, one per member, as the next version of the model `name`.

    `classes` are in the order of the logits. `trained_on` is every image that the networks were
    fitted or chosen on, or None if those are not at hand; `held_out` is images of other patients,
    which certify. `independent` states that each ungrouped one is a different patient.
    `size` is one side, a height and a width, or the three sides of a 3D network's tile.
    `preprocessing` is the network's own, with the keys of an input rule. `segmentation`, `serving`,
    `referral`, `eligibility` and `class_codes` take the keys of a recipe's tables.
    """
    single = isinstance(networks, nn.Module) and not isinstance(networks, nn.ModuleList)
    members: list[Any] = [networks] if single else list(networks)  # type: ignore[arg-type]
    check_task(task)
    tiled = task == "segmentation"
    scaling = input_scaling(
        size, mean, std, preprocessing, tiled=tiled, interpolation=interpolation
    )
    ensemble = OwnEnsemble(members, scaling, task)
    with validating("serving"):
        settings = Serving.model_validate(serving or {})
    trained = [] if trained_on is None else read_data(trained_on, task, "trained_on=(path, split)")
    unseen = read_data(held_out, task, "held_out=(path, split)")
    with validating("referral"):
        target = Target.model_validate(referral or {})
    draft = describe_network(
        task,
        scaling.rule,
        describe_masks(ensemble),
        segmentation,
        settings.passes if "passes" in settings.model_fields_set else None,
        precision,
        name=name,
        notes=notes,
        classes=classes,
        class_codes=class_codes or {},
        eligibility={"modalities": settings.modalities, **(eligibility or {})},
        members=len(members),
        mask_seed=seed,
        certificate=request(unseen, target, set_name, independent, "independent=True"),
    )
    for member in ensemble.members:
        _check_member(member, draft)
    images = divide(trained, unseen, draft, settings.unfamiliar)
    return release_ensemble(ensemble, draft, images, Path(repository))


def _check_member(member: nn.Module, draft: Manifest) -> None:
    called: list[nn.Module] = []
    with nn.modules.module.register_module_forward_pre_hook(lambda it, _: called.append(it)):
        output = try_out(member, draft.preprocessing.shape)

    if output.grad_fn and output.grad_fn.name().startswith(("Softmax", "Sigmoid")):
        raise InputError("the network returns probabilities; remove its last softmax or sigmoid")
    check_logits(
        output.shape[1:], draft.task.kind, len(draft.classes), draft.preprocessing, "the network"
    )
    first = next(it for it in called if isinstance(it, DropWeights | Maskable))
    if isinstance(first, DropWeights):
        name = next(name for name, it in member.named_modules() if it is first)
        raise InputError(
            f"cannot export with {name!r} converted: it is the first layer, and the novelty check "
            "reads what comes before any mask; leave the early layers as they are"
        )
