"""A network's own preprocessing, against MONAI's and torchvision's transforms."""

import numpy as np
import pytest
import torch
from monai import transforms as monai
from torchvision import transforms as torchvision

from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from tests.imaging.encodings import dicom, picture

RNG = np.random.default_rng(0)
STORED = RNG.integers(700, 1500, (75, 98), np.uint16)
HOUNSFIELD = STORED[None].astype(np.float32) - 1024
CT = dicom(STORED, bits=12, Modality="CT", RescaleIntercept=-1024, WindowCenter=0, WindowWidth=9)
WINDOW = {"scale": "range", "low": -160, "high": 240}


def ours(source, intensity, rule="network-resize-1", size=48, **options):
    rule = Preprocessing(rule=rule, size=size, intensity=intensity, **options)
    assert Preprocessing.model_validate_json(rule.model_dump_json()) == rule
    pixels = prepare(source, rule).pixels
    assert pixels.dtype == rule.dtype == np.float32
    assert rule.tiled or pixels.shape == rule.shape
    return pixels


def close(found, expected):
    np.testing.assert_allclose(found, np.asarray(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "fit"),
    [
        ({"interpolation": "area", "width": 64}, monai.Resize((48, 64))),
        ({"interpolation": "area", "size": 128}, monai.Resize((128, 128))),
        (
            {"interpolation": "plain-bilinear", "width": 160},
            monai.Resize((48, 160), mode="bilinear"),
        ),
        ({"fit": "unscaled", "width": 111}, monai.ResizeWithPadOrCrop((48, 111))),
        ({"fit": "unscaled", "size": 80, "width": 33}, monai.ResizeWithPadOrCrop((80, 33))),
        (
            {"fit": "pad", "interpolation": "area"},
            monai.Compose([monai.Resize(48, size_mode="longest"), monai.SpatialPad((48, 48))]),
        ),
        ({"rule": "network-tile-1"}, monai.Identity()),
    ],
)
def test_a_hounsfield_window_is_monais(options, fit):
    window = monai.ScaleIntensityRange(-160, 240, 0, 1, clip=True)
    close(ours(CT, WINDOW, **options), fit(window(HOUNSFIELD)))


@pytest.mark.parametrize(
    ("intensity", "transform"),
    [
        ({"scale": "none"}, monai.Identity()),
        (WINDOW | {"to": (-1, 1), "clip": False}, monai.ScaleIntensityRange(-160, 240, -1, 1)),
        ({"scale": "z-score"}, monai.NormalizeIntensity()),
        (
            {"scale": "z-score", "nonzero": True, "per_channel": True},
            monai.NormalizeIntensity(nonzero=True, channel_wise=True),
        ),
        (
            {"scale": "percentiles", "low": 2, "high": 99.5},
            monai.ScaleIntensityRangePercentiles(2, 99.5, 0, 1, clip=True),
        ),
    ],
)
def test_scales_of_chosen_channels_are_monais(intensity, transform):
    stack = (RNG.integers(0, 30, (20, 30, 5)) * np.arange(100, 600, 100)).astype(np.uint16)
    found = ours(stack, intensity, "network-tile-1", channels=2, source_channels=(4, 1))
    close(found, transform(stack[..., [4, 1]].transpose(2, 0, 1).astype(np.float32)))


@pytest.mark.parametrize("shorter_side", [None, 55])
def test_imagenets_recipe_is_torchvisions(shorter_side):
    colour = RNG.integers(0, 256, (75, 98, 3), np.uint8)
    moments = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    intensity = {"scale": "range", "low": 0, "high": 255, **moments}
    steps = [torchvision.Resize(shorter_side or 48), torchvision.CenterCrop(48)]
    recipe = torchvision.Compose([*steps, torchvision.Normalize(**moments)])
    found = ours(colour, intensity, channels=3, fit="crop", shorter_side=shorter_side)
    close(found, recipe(torch.tensor(colour).permute(2, 0, 1) / 255))


def test_a_film_arrives_upright_and_with_bone_bright():
    deep = picture().astype("u2") * 16
    film = dicom(4095 - deep[::-1], "MONOCHROME1", 12, Modality="DX", PatientOrientation=["L", "H"])
    close(ours(film, {"scale": "none"}, "network-tile-1", channels=3), [deep] * 3)
    close(ours(film, {"scale": "none", "of": "display"}, "network-tile-1"), [picture()])
