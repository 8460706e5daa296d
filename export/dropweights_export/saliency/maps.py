"""The saliency maps of Ghoshal and Tucker (2020), section 7, over members and masks."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from captum.attr import GuidedBackprop, LayerGradCam, Saliency
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dropweights.imaging.preprocessing import Pixels
from dropweights.release.masks import Masks
from dropweights_export.nn.layers import masked_layers, using_masks

GRADIENTS, CAM, GUIDED, GUIDED_CAM = METHODS = (
    "Gradients", "CAM", "Guided backpropagation", "Guided Grad-CAM"
)  # fmt: skip

_NO_MAP = "the network does not end in a convolutional map"
_NO_RELU = "the network has no ReLU after a convolution to guide"


@dataclass(frozen=True)
class Map:
    """The mean and standard deviation over members and masks, each [size, size].

    `cells` is the side of the map before it was enlarged to that.
    """

    mean: NDArray[np.float32]
    spread: NDArray[np.float32]
    cells: int


def saliency(
    ensemble: nn.Module, pixels: Pixels, masks: Masks, target: int
) -> dict[str, Map | str]:
    """Each method's map of the logit of class `target`, or why the method does not apply.

    `pixels` is one image. A pass's map is taken by magnitude, as the largest over the channels.
    """
    image = torch.tensor(pixels[None], dtype=torch.float32, requires_grad=True)
    samples: dict[str, list[Tensor]] = defaultdict(list)
    reasons: dict[str, str] = {}
    for member, stacks in _members(ensemble, masks):
        layer, cells, guidable = _survey(member, image)
        if layer is None:
            reasons |= {CAM: _NO_MAP, GUIDED_CAM: _NO_MAP}
        if not guidable:
            reasons |= {GUIDED: _NO_RELU, GUIDED_CAM: _NO_RELU}
        for one_pass in zip(*stacks, strict=True):
            with using_masks(member, one_pass):
                for name, values in _one_pass(member, image, target, layer, guidable).items():
                    samples[name].append(values.detach()[0].abs().amax(dim=0))

    def summary(name: str) -> Map:
        spread, mean = torch.std_mean(torch.stack(samples[name]), dim=0, correction=0)
        return Map(mean.numpy(), spread.numpy(), cells if name == CAM else len(mean))

    return {name: reasons.get(name) or summary(name) for name in METHODS}


def _one_pass(
    member: nn.Module, image: Tensor, target: int, layer: nn.Module | None, guidable: bool
) -> dict[str, Tensor]:
    logit = (0, target)
    maps = {GRADIENTS: Saliency(member).attribute(image, logit)}
    if layer is not None:
        # Where one linear layer reads the pooled map, its weights are these gradients: that is CAM.
        coarse = LayerGradCam(member, layer).attribute(
            image, logit, attribute_to_layer_input=True, relu_attributions=True
        )
        maps[CAM] = functional.interpolate(coarse, image.shape[2:], mode="bilinear")
    if guidable:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting backward hooks")
            maps[GUIDED] = GuidedBackprop(member).attribute(image, logit)
        if layer is not None:
            # Captum's GuidedGradCam would work both factors out again.
            maps[GUIDED_CAM] = maps[GUIDED] * maps[CAM]
    return maps


def _members(ensemble: nn.Module, masks: Masks) -> Iterator[tuple[nn.Module, list[Tensor]]]:
    """Each member as an ensemble of one, with the masks of its layers."""
    alone = deepcopy(ensemble).eval().requires_grad_(False)
    stacks = {it: torch.from_numpy(masks[name]) for name, it in masked_layers(alone).items()}
    for member in list(alone.get_submodule("members").children()):
        alone.members = nn.ModuleList([member])
        yield alone, [stacks[layer] for layer in masked_layers(alone).values()]


def _survey(member: nn.Module, image: Tensor) -> tuple[nn.Module | None, int, bool]:
    """The module that pools the last convolutional map, that map's side, and if maps have ReLUs."""
    readers: list[tuple[nn.Module, torch.Size]] = []

    def note(module: nn.Module, inputs: tuple[object, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].shape[2:].numel() > 1:
            readers.append((module, inputs[0].shape))

    with ExitStack() as hooks, torch.no_grad():
        for module in member.modules():
            hooks.enter_context(module.register_forward_pre_hook(note))
        member(image)
    guidable = any(isinstance(module, nn.ReLU) and len(size) == 4 for module, size in readers)
    last, shape = readers[-1]
    convolutional = len(shape) == 4 and shape[2] == shape[3]
    return (last, shape[2], guidable) if convolutional else (None, 0, guidable)
