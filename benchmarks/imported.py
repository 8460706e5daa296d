"""An imported ResNet-18 with 30 passes, beside one pass of its source file in ONNX Runtime."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torchvision

from benchmarks.harness import Row, at_most, race
from dropweights.backends.embedded import EmbeddedBackend, open_session
from dropweights.calibration.onnx_import.ensemble import Ensemble
from dropweights.calibration.onnx_import.release import open_members
from dropweights.calibration.outside_network import input_scaling
from dropweights.release.binding import bind
from dropweights.release.masks import draw_masks

SIZE, CLASSES, PASSES, BATCHES = 224, 4, 30, (1, 16)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=CLASSES).eval()
    scaling = input_scaling(SIZE, MEAN, STD, None, tiled=False)
    with TemporaryDirectory() as scratch:
        path, example = Path(scratch, "resnet-18.onnx"), torch.zeros(2, 3, SIZE, SIZE)
        options = {"dynamic_shapes": ({0: "batch"},), "external_data": False, "verbose": False}
        torch.onnx.export(network, (example,), path, input_names=["image"], **options)
        source, members = open_session(path.read_bytes()), open_members([path], [SIZE], 3)
    ensemble = Ensemble(members, scaling, "classification", [], [0.1], "weight")
    masks = draw_masks(ensemble.masked_layers, PASSES, seed=0)
    graphs = bind(ensemble.explicit_graph().SerializeToString(), masks)
    images = np.random.default_rng(0).integers(256, size=(16, 3, SIZE, SIZE), dtype=np.uint8)
    ensemble.verify(graphs, images[:2])
    backend = EmbeddedBackend(graphs.bound)

    for batch in BATCHES:
        pixels = images[:batch]
        plain = partial(source.run, None, {"image": scaling.applied(pixels)})
        times = race({"ours": partial(backend.run, pixels), "source": plain}, seconds=3)
        title = f"imported ResNet-18, batch {batch}"
        yield Row(
            f"{title}: {PASSES} passes and features, ms per image", 1e3 * times["ours"] / batch
        )
        yield Row(f"{title}: one pass of the source, ms per image", 1e3 * times["source"] / batch)
        yield at_most(
            f"{title}: all passes against that one, ×", times["ours"] / times["source"], 1.15
        )
