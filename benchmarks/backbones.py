"""A ResNet-50 release in int8, beside one plain pass of it and beside Baal."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import torch
from torch import nn

from benchmarks import contenders, libraries
from benchmarks.contenders import check_passes
from benchmarks.harness import Row, at_least, at_most, race
from benchmarks.subjects import CLASSES, Contender, Subject, resnet
from dropweights.cores import available_cores
from dropweights_export.nn.layers import masked_layers
from dropweights_export.nn.networks import Ensemble, normalise

FLOAT_STAGES = 2
"""What export leaves in fp32 for a ResNet-50 trained on chest films. Random weights need none."""

BATCHES = (1, 16)


def rows() -> Iterator[Row]:
    torch.set_num_threads(available_cores())
    three = resnet(shared=True)
    lowered, plain = _ours(three), _plain(three)
    for batch in BATCHES:
        mine, theirs = _times(three, batch, lowered, plain)
        title = f"{three}, batch {batch}"
        yield Row(f"{title}: ours (int8), ms per image", mine)
        yield Row(f"{title}: one plain PyTorch pass (fp32, faster layout), ms per image", theirs)
        yield at_most(f"{title}: all 150 passes against one plain pass, ×", mine / theirs, 0.5)

    ensemble = Ensemble(three.members[:1], three.ensemble.shared).eval()
    masks = {name: three.masks[name] for name in masked_layers(ensemble)}
    one = replace(three, name="resnet-50", ensemble=ensemble, masks=masks)
    baal = libraries.baal(one)
    for name, form in baal.items():
        check_passes(f"Baal, {name}", form(one.pixels(1)), one)
    mine, theirs = _times(one, 1, _ours(one), baal)
    yield Row(f"{one}, batch 1: ours (int8), ms per image", mine)
    yield Row(f"{one}, batch 1: Baal (cached, fp32, faster layout), ms per image", theirs)
    yield at_least(f"{one}, batch 1: ours against Baal, ×", theirs / mine, 15)


def _times(
    subject: Subject, batch: int, ours: Contender, rivals: dict[str, Contender]
) -> tuple[float, float]:
    """Milliseconds per image: ours, and the fastest rival's."""
    field = rivals | {"ours": ours}
    times = race({name: subject.feeding(it, batch) for name, it in field.items()})
    return times.pop("ours") / batch * 1e3, min(times.values()) / batch * 1e3


def _ours(subject: Subject) -> Contender:
    run = contenders.ours(subject, "cpu", "int8", FLOAT_STAGES)
    check_passes("ours", run(subject.pixels(1)), subject)
    return run


def _plain(subject: Subject) -> dict[str, Contender]:
    """The trunk under one linear layer, with no mask."""

    def once(layout: torch.memory_format) -> Contender:
        network = nn.Sequential(deepcopy(subject.ensemble.shared), nn.Linear(2048, CLASSES))
        network.eval().to(memory_format=layout)
        return torch.inference_mode()(lambda x: network(normalise(x).to(memory_format=layout)))

    return {name: once(layout) for name, layout in libraries.LAYOUTS.items()}
