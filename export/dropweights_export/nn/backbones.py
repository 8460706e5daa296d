"""Pretrained `timm` networks, cut into a part that is frozen and a part that trains."""

from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights_export.nn.backbone_stages import cut
from dropweights_export.recipes.schema import Backbone


class Standardise(nn.Module):
    """From `networks.normalise`'s scale to the backbone's own. Grey is repeated per channel.

    `mean` and `std` are on the scale 0 to 1, and are saved with the weights.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def fit(self, pixels: Tensor) -> None:
        """Take the mean and spread of `pixels`, [images, channels, size, size] from 0 to 255."""
        counts = sum(image.flatten().bincount(minlength=256) for image in pixels)
        shares = cast(Tensor, counts) / pixels.numel()
        levels = torch.linspace(0, 1, 256, device=pixels.device)
        mean = shares @ levels
        self.mean.fill_(mean)
        self.std.fill_((shares @ (levels - mean).square()).sqrt())

    def forward(self, x: Tensor) -> Tensor:
        return x * (0.25 / self.std) + (0.25 - self.mean) / self.std


class Frozen(nn.Sequential):
    """Layers that training leaves alone, down to their batch statistics."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class _Pool(nn.Module):
    """The mean or the maximum over the places of a map, or the tokens of a transformer."""

    def __init__(self, pooling: str, channels_last: bool) -> None:
        super().__init__()
        self.largest, self.channels_last = pooling == "max", channels_last

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 4 and not self.channels_last:
            pool = (
                functional.adaptive_max_pool2d if self.largest else functional.adaptive_avg_pool2d
            )
            return pool(x, 1).flatten(1)
        places = x.flatten(1, -2) if x.ndim > 2 else x[:, None]
        return places.amax(1) if self.largest else places.mean(1)


def build_backbone(
    settings: Backbone, preprocessing: Preprocessing, *, pretrained: bool
) -> tuple[Frozen, nn.Sequential, int]:
    """The frozen part, the part that trains, and the length of the vector that they end in.

    Without `pretrained` the weights are random, and neither the hub nor the file is read.
    """
    model = _create(settings, preprocessing.size, pretrained)
    config = model.pretrained_cfg
    layers = cut(model, settings.middle, settings.output)
    if settings.output:
        layers.append(_Pool(settings.pooling, getattr(model, "output_fmt", None) == "NHWC"))
    count = 1 if settings.middle else len(layers) * (settings.frozen == "all")

    frozen = Frozen(Standardise(config["mean"], config["std"]), *layers[:count]).eval()
    tuned = nn.Sequential(*layers[count:]).eval()
    size = preprocessing.size
    try:
        with torch.no_grad():
            width = tuned(frozen(torch.zeros(1, preprocessing.channels, size, size))).shape[1]
    except (RuntimeError, AssertionError):
        raise InputError(
            f"{settings.name} cannot read an input of size {size}; "
            f"it was trained at {config['input_size'][-1]}"
        ) from None
    return frozen.requires_grad_(False), tuned.train(), width


def _create(settings: Backbone, size: int, pretrained: bool) -> Any:
    import timm

    name, file = settings.name, settings.weights
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise InputError(
            f"timm has no model {name!r}; give a name such as resnet50.a1_in1k, "
            "from timm.list_pretrained()"
        ) from None
    assert config is not None
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    if settings.pooling == "max":
        options["global_pool"] = "max"
    if settings.drop_path:
        options["drop_path_rate"] = settings.drop_path
    if pretrained and file:
        if not file.is_file():
            raise InputError(f"there is no file {file}; correct backbone.weights")
        options["pretrained_cfg_overlay"] = {"file": file, "custom_load": file.suffix == ".npz"}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options).eval()
    # The hub's client, safetensors and PyTorch's unpickler share no narrower class.
    except Exception as error:
        if not pretrained:
            raise InputError(
                f"{name} cannot be built with the recipe's input size, pooling and drop_path"
            ) from error
        problem = (
            f"{file} does not hold the weights of {name}; save its state_dict there"
            if file
            else f"could not download the weights of {name}; give a file as backbone.weights"
        )
        raise InputError(f"{problem} ({type(error).__name__})") from error
