"""The same networks under Baal and TorchUncertainty, in each of their sensible settings.

Both drop the inputs of the masked layers, which is cheaper than dropping weights. TorchUncertainty
has no weight masks, and Baal's give T identical passes under its cache.
"""

from collections.abc import Callable
from copy import deepcopy

import torch
from baal.bayesian.caching_utils import MCCachingModule
from baal.bayesian.dropout import MCDropoutModule
from baal.modelwrapper import ModelWrapper, TrainingArgs
from torch import Tensor, nn
from torch_uncertainty.methods import mc_dropout

from benchmarks.subjects import Contender, Subject
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import Ensemble, normalise

LAYOUTS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}

Sampler = Callable[[Tensor], Tensor]
"""The passes of one member or several, [batch, members, passes, classes]."""


def baal(subject: Subject, dtype: torch.dtype = torch.float32) -> dict[str, Contender]:
    """Its cache spans the whole ensemble, so a trunk that the members share runs once."""

    def sampler(ensemble: nn.Module) -> Sampler:
        cached = MCCachingModule(MCDropoutModule(ensemble)).eval()
        wrapper = ModelWrapper(cached, TrainingArgs(use_cuda=False, replicate_in_memory=False))
        return lambda x: wrapper.predict_on_batch(x, iterations=subject.passes).mT

    return {
        f"cached, {name}": _fed(sampler(_with_dropout(subject, layout, dtype)), layout, dtype)
        for name, layout in LAYOUTS.items()
    }


def torch_uncertainty(subject: Subject, dtype: torch.dtype) -> dict[str, Contender]:
    def sampler(ensemble: nn.Module, on_batch: bool) -> Sampler:
        model = mc_dropout(ensemble, subject.passes, on_batch=on_batch).eval()
        return lambda x: model(x).unflatten(0, (subject.passes, -1)).movedim(0, 2)

    return {
        f"{'one batch' if on_batch else 'loop'}, {name}": _fed(
            sampler(_with_dropout(subject, layout, dtype), on_batch), layout, dtype
        )
        for name, layout in LAYOUTS.items()
        for on_batch in (True, False)
    }


def _with_dropout(subject: Subject, layout: torch.memory_format, dtype: torch.dtype) -> nn.Module:
    def plain(layer: nn.Module) -> list[nn.Module]:
        return [nn.Dropout(layer.rate), layer.layer] if isinstance(layer, DropWeights) else [layer]

    members = [
        nn.Sequential(*(part for layer in member for part in plain(layer)))
        for member in subject.members
    ]
    ensemble = Ensemble(members, subject.ensemble.shared, scaled=True)
    return deepcopy(ensemble).eval().to(dtype=dtype, memory_format=layout)


def _fed(sample: Sampler, layout: torch.memory_format, dtype: torch.dtype) -> Contender:
    @torch.inference_mode()
    def run(pixels: Tensor) -> Tensor:
        return sample(normalise(pixels).to(dtype, memory_format=layout)).float()

    return run
