"""MONAI's 3D UNet, brought in from PyTorch and from a plain ONNX file."""

import numpy as np
import pytest
import torch
from monai import transforms
from monai.networks.nets import UNet

from dropweights import Predictor
from dropweights.errors import InputError
from dropweights_export import convert, export_network
from dropweights_export.nn.layers import using_masks
from tests.onnx_files import Then, import_without_pytorch, made, save
from tests.organs import CLASSES, as_nifti, draw_organs, write_organs
from tests.serving import cli

TILE = (16, 24, 20)
OWN = {"spacing": (1, 1, 2), "orientation": "LAS", "intensity": {"scale": "z-score"}}


def unet():
    return made(lambda: UNet(3, 1, 3, (4, 8, 8), (2, 2), num_res_units=1, norm="batch"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_organs(tmp_path_factory.mktemp("few-organs"), {"": 20})


@pytest.fixture
def scan(tmp_path):
    as_nifti(draw_organs(np.random.default_rng(1), TILE)[0]).to_filename(tmp_path / "scan.nii")
    return tmp_path / "scan.nii"


def monais_probabilities(network, file):
    """Through MONAI's own loading, and back to the file's RAS in the order of our axes."""
    labels = (("L", "R"), ("P", "A"), ("I", "S"))
    steps = transforms.Orientation("LAS", labels=labels), transforms.NormalizeIntensity()
    x = transforms.Compose([transforms.LoadImage(ensure_channel_first=True), *steps])(file)
    with torch.no_grad():
        return network(x.as_tensor()[None])[0].softmax(0).flip(1).permute(0, 3, 2, 1).numpy()


def export(network, data, folder, **options):
    settings = {"task": "segmentation", "size": TILE, "preprocessing": OWN} | options
    return export_network(
        network, folder, name="unet", classes=CLASSES, trained_on=None, held_out=data,
        serving={"passes": 3}, referral={"alpha": 0.3}, **settings,
    )  # fmt: skip


def test_a_converted_network_gives_monais_answer_under_each_mask(data, scan, tmp_path):
    layers = ["model.2.0.conv", "model.2.1.conv.unit0.conv"]
    network = convert(unet(), layers, rate=0.2, shape=(1, *TILE))
    release = export(network, data, tmp_path)
    passes = []
    for masks in zip(
        *(release.masks()[it.name] for it in release.manifest.masked_layers), strict=True
    ):
        with using_masks(network, list(map(torch.tensor, masks))):
            passes.append(monais_probabilities(network, scan))
    maps = Predictor(release).predict(scan, maps=["probability", "epistemic"]).segmentation.maps
    np.testing.assert_allclose(maps["probability"], np.mean(passes, axis=0), atol=1e-4)
    np.testing.assert_allclose(maps["epistemic"], np.std(passes, axis=0).mean(axis=0), atol=1e-4)
    assert maps["epistemic"].mean() > 0.01
    assert b"PRelu" not in release.read("bound.onnx")


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_imported_file_gives_monais_answer(data, scan, tmp_path, channels_last):
    network, shape = unet(), (1, *TILE)
    if channels_last:
        network = Then(
            network, lambda y: y.permute(0, 2, 3, 4, 1), lambda x: x.permute(0, 4, 1, 2, 3)
        )
        shape = (*TILE, 1)
    import_without_pytorch(
        save(network, tmp_path / "unet.onnx", shape, batch=1), "--name", "unet",
        "--classes", ",".join(CLASSES), "--spacing", "1,1,2", "--orientation", "las",
        "--intensity", "z-score", "--rate", 0, "--alpha", 0.3, "--held-out", data, "--to", tmp_path,
    )  # fmt: skip
    answer = Predictor("unet", repository=tmp_path).predict(scan, maps=["probability"])
    found = answer.segmentation.maps["probability"]
    np.testing.assert_allclose(found, monais_probabilities(unet(), scan), atol=1e-4)


def test_what_is_missing_or_not_supported_is_named(data, tmp_path):
    done = cli(
        "import-onnx", save(unet(), tmp_path / "unet.onnx", (1, *TILE)), "--name", "unet",
        "--classes", ",".join(CLASSES), "--intensity", "none", "--held-out", data, "--to", tmp_path,
    )  # fmt: skip
    assert done.returncode
    assert "give the spacing and orientation" in done.stderr
    with pytest.raises(InputError, match="three sides"):
        export(unet(), data, tmp_path, size=16)
    with pytest.raises(InputError, match="3D classifiers are not supported"):
        export(unet(), data, tmp_path, task="classification")
    with pytest.raises(InputError, match="int8 is not supported for a 3D network"):
        export(
            convert(unet(), "model.2.0.conv", rate=0.1, shape=(1, *TILE)),
            data,
            tmp_path,
            precision="int8",
        )
