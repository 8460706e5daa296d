"""Checking an exported graph against PyTorch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dropweights.graph.verification import verify_graphs
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.binding import Graphs
from dropweights.release.masks import Masks
from dropweights_export.nn.layers import masked_layers, using_masks


@torch.no_grad()
def reference_logits(ensemble: nn.Module, pixels: Pixels, masks: Masks) -> NDArray[np.float32]:
    """[batch, members, passes, classes], by running the whole ensemble once per pass."""
    stacks = [torch.from_numpy(masks[name]) for name in masked_layers(ensemble)]
    passes = []
    for one_pass in zip(*stacks, strict=True):
        with using_masks(ensemble, one_pass):
            passes.append(ensemble(torch.from_numpy(pixels)))
    return torch.stack(passes, dim=2).numpy()


def verify(ensemble: nn.Module, graphs: Graphs, pixels: Pixels) -> None:
    """Raise unless PyTorch and both graphs agree on `pixels`, and the passes really differ."""
    members = ensemble.get_submodule("members").children()
    varying = [any(layer.rate for layer in masked_layers(it).values()) for it in members]
    verify_graphs(graphs, pixels, reference_logits(ensemble, pixels, graphs.masks), varying)
