"""The recipe's optimiser and its learning-rate schedule."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dropweights_export.recipes.schema import Training

WARM_UP = 0.05
PLATEAU_DECAY = 0.2
PATIENCE = 5
"""A plateau is this many epochs without a new lowest validation loss."""


class Optimiser:
    """AdamW, with Muon for the inner convolutions if the recipe asks for it."""

    def __init__(self, network: nn.Module, settings: Training, steps: int) -> None:
        self._settings, self._steps = settings, steps
        trained = [p for p in network.parameters() if p.requires_grad]
        kernels = [p for p in trained if p.ndim >= 4 and min(p.shape[:2]) > 3]
        self._kernels = kernels if settings.optimiser == "muon" else []
        taken = set(self._kernels)
        others = [p for p in trained if p not in taken]
        decay = settings.weight_decay
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, weight_decay=decay, fused=True)
        ]
        # Muon takes matrices only, so it steps views of the channels-last kernels.
        self._views = [_as_rows(kernel.detach()).view(len(kernel), -1) for kernel in self._kernels]
        if self._views:
            muon = torch.optim.Muon(self._views, weight_decay=decay, adjust_lr_fn="match_rms_adamw")
            self._parts.append(muon)

    def step(self, number: int, losses: Sequence[float] = ()) -> None:
        """Apply the gradients as step `number`, counted from 0, after these validation `losses`."""
        rate = self._settings.learning_rate * self._factor(number, losses)
        for view, kernel in zip(self._views, self._kernels, strict=True):
            view.grad = None if kernel.grad is None else _as_rows(kernel.grad).flatten(1)
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for part, saved in zip(self._parts, state, strict=True):
            part.load_state_dict(saved)

    def _factor(self, number: int, losses: Sequence[float]) -> float:
        if self._settings.schedule == "plateau":
            return PLATEAU_DECAY ** _plateaus(losses)
        if self._settings.schedule == "constant":
            return 1.0
        rising = (number + 1) / (WARM_UP * self._steps)
        return min(1.0, rising, (1 - number / self._steps) / (1 - WARM_UP))


def _plateaus(losses: Sequence[float]) -> int:
    lowest, waited, count = float("inf"), 0, 0
    for loss in losses:
        lowest, waited = (loss, 0) if loss < lowest else (lowest, waited + 1)
        if waited == PATIENCE:
            waited, count = 0, count + 1
    return count


def _as_rows(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1)
