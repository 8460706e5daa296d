"""The same networks under Baal and TorchUncertainty, in each of their sensible settings.

Both drop the inputs of the masked layers, which is cheaper than dropping weights. TorchUncertainty
has no weight masks, and Baal's give T identical passes under its cache.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from baal.bayesian.caching_utils import MCCachingModule
from baal.bayesian.dropout import MCDropoutModule
from baal.modelwrapper import ModelWrapper, TrainingArgs
from torch import Tensor, nn
from torch_uncertainty.methods import mc_dropout

from benchmarks.subjects import Contender, Subject
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import normalise

LAYOUTS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}

Sampler = Callable[[Tensor], Tensor]
"""One member's passes, [batch, passes, classes]."""


def baal(subject: Subject) -> dict[str, Contender]:
    def sampler(member: nn.Module) -> Sampler:
        cached = MCCachingModule(MCDropoutModule(member)).eval()
        wrapper = ModelWrapper(cached, TrainingArgs(use_cuda=False, replicate_in_memory=False))
        return lambda x: wrapper.predict_on_batch(x, iterations=subject.passes).mT

    return {
        f"cached, {name}": _ensemble([sampler(it) for it in _members(subject, layout)], layout)
        for name, layout in LAYOUTS.items()
    }


def torch_uncertainty(subject: Subject) -> dict[str, Contender]:
    def sampler(member: nn.Module, on_batch: bool) -> Sampler:
        model = mc_dropout(member, subject.passes, on_batch=on_batch).eval()
        return lambda x: model(x).unflatten(0, (subject.passes, -1)).transpose(0, 1)

    return {
        f"{'one batch' if on_batch else 'loop'}, {name}": _ensemble(
            [sampler(member, on_batch) for member in _members(subject, layout)], layout
        )
        for name, layout in LAYOUTS.items()
        for on_batch in (True, False)
    }


def _members(subject: Subject, layout: torch.memory_format) -> list[nn.Module]:
    def plain(layer: nn.Module) -> list[nn.Module]:
        return [nn.Dropout(layer.rate), layer.layer] if isinstance(layer, DropWeights) else [layer]

    shared = subject.ensemble.shared
    return [
        deepcopy(nn.Sequential(shared, *(part for layer in member for part in plain(layer)))).to(
            memory_format=layout
        )
        for member in subject.members
    ]


def _ensemble(samplers: Sequence[Sampler], layout: torch.memory_format) -> Contender:
    @torch.inference_mode()
    def run(pixels: Tensor) -> Tensor:
        x = normalise(pixels).to(memory_format=layout)
        return torch.stack([sample(x) for sample in samplers], dim=1)

    return run
