"""Plain ONNX files, imported without PyTorch and served by the real server."""

import numpy as np
import onnxruntime
import pytest

from dropweights import Client, Predictor
from dropweights.backends.embedded import open_session
from dropweights.inputs import prepare
from dropweights.release.store import EXPLICIT_GRAPH
from tests.cells import write_cells
from tests.onnx_files import import_without_pytorch, made, resnet, save, unet, vit
from tests.serving import serving
from tests.shapes import CLASSES, write_shapes

RATE = 0.25
# The network, its last layer, how it is exported, and further options.
NETWORKS = {
    "resnet": (resnet, "fc", {"batch": 1}, ["--intensity", "display", "--fit", "crop"]),
    "vit": (vit, "head", {}, []),
    "unet": (unet, "model.2.conv", {"shape": (3, 32, 48)}, ["--passes", 3]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    shapes, cells = (
        write_shapes(folder / "shapes", {"": 48}),
        write_cells(folder / "cells", {"": 20}),
    )
    for name, (build, _, export, options) in NETWORKS.items():
        data, classes = (
            (cells, "background,dim,bright") if build is unet else (shapes, ",".join(CLASSES))
        )
        import_without_pytorch(
            save(made(build), folder / f"{name}.onnx", **export), "--name", name,
            "--classes", classes, "--mean", 0.5, "--std", 0.25, "--rate", RATE, "--alpha", 0.3,
            "--held-out", data, "--to", folder / "models", *options,
        )  # fmt: skip
    return folder


@pytest.mark.parametrize("name", NETWORKS)
def test_masks_of_ones_give_the_sources_logits_once_the_scaling_is_undone(name, folder, images):
    release = Predictor(name, repository=folder / "models").release
    rule, (mask,) = release.manifest.preprocessing, release.manifest.masked_layers
    pixels = prepare(images[0], rule).pixels[None, :, :32]
    x = pixels if rule.intensity else (pixels / np.float32(255) - 0.5) / 0.25
    (expected,) = onnxruntime.InferenceSession(folder / f"{name}.onnx").run(None, {"image": x})

    feeds = {"pixels": pixels, mask.name: np.ones((2, *mask.shape), bool)}
    (logits,) = open_session(release.graph(EXPLICIT_GRAPH)).run(["logits"], feeds)
    build, last, *_ = NETWORKS[name]
    bias = (
        made(build)
        .get_submodule(last)
        .bias.detach()
        .numpy()
        .reshape(-1, *[1] * (expected.ndim - 2))
    )
    np.testing.assert_allclose((logits[:, 0, 1] - bias) * (1 - RATE) + bias, expected, atol=1e-4)


def test_triton_gives_the_embedded_answers_and_the_passes_differ(folder, images, triton):
    triton.start(folder / "models")
    flags = ("--repository", folder / "models", "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        for name in NETWORKS:
            before = triton.counts(name)[0]
            found = client.predict(name, images[0])
            expected = Predictor(name, repository=folder / "models").predict(images[0])
            assert triton.counts(name)[0] > before
            assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
            assert found.uncertainty.epistemic == pytest.approx(
                expected.uncertainty.epistemic, abs=1e-4
            )
            assert found.uncertainty.epistemic > 1e-3
