"""Volumes: MONAI's 3D UNet against its own sliding window, and memory and time for a large scan.

The network has the widths of MONAI's spleen tutorial and three classes, and its last convolution is
masked. Its weights are random, which does not change its speed.
"""

import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet
from torch import Tensor, nn

from benchmarks.harness import Row, at_least, at_most, race, show
from benchmarks.processes import command
from dropweights.cores import available_cores
from dropweights.predictor import Predictor
from dropweights_export import convert, export_network
from dropweights_export.nn.layers import masked_layers, using_masks
from tests.organs import CLASSES, SPACING, as_nifti, write_organs

TILE, OVERLAP, PASSES = (96, 96, 96), 0.25, 10
RACED = (168, 168, 96)
"""Four windows on either side."""
LARGE, TENTH = (512, 512, 300), (238, 238, 139)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder, network = Path(scratch), spleen_network()
        predictor = Predictor(release(network, folder))
        yield from against_the_sliding_window(predictor, network, folder)
        yield from scaling(predictor, folder)


def spleen_network() -> nn.Module:
    torch.manual_seed(0)
    widths = (16, 32, 64, 128, 256)
    network = UNet(3, 1, len(CLASSES), widths, (2, 2, 2, 2), num_res_units=2, norm="batch").eval()
    return convert(network, "model.2.1.conv.unit0.conv", rate=0.2, shape=(1, 32, 32, 32))


def release(network: nn.Module, folder: Path) -> Path:
    """Its certificate plays no part, so it asks for one that few volumes can give."""
    return export_network(
        network,
        folder / "repository",
        name="unet",
        task="segmentation",
        classes=CLASSES,
        size=TILE,
        preprocessing={"spacing": SPACING, "orientation": "RAS", "intensity": {"scale": "z-score"}},
        segmentation={"overlap": int(TILE[0] * OVERLAP)},
        serving={"passes": PASSES},
        referral={"alpha": 0.5, "miss_caps": dict.fromkeys(CLASSES[1:], "none")},
        trained_on=None,
        held_out=write_organs(folder / "data", {"calibration": 25}),
    ).folder


def against_the_sliding_window(
    predictor: Predictor, network: nn.Module, folder: Path
) -> Iterator[Row]:
    """MONAI gets a prepared tensor, and works out no measure."""
    torch.set_num_threads(available_cores())
    file = _scan(folder, RACED)
    voxels = torch.from_numpy(predictor.prepare(file).pixels[None])
    layouts = torch.contiguous_format, torch.channels_last_3d
    forms = {
        f"{size} {layout}": _sliding(deepcopy(network).to(memory_format=layout), voxels, size)
        for size in (1, 4)
        for layout in layouts
    }
    once = race({name: partial(form, 1) for name, form in forms.items()}, seconds=1, rounds=1)
    theirs = forms[min(once, key=once.__getitem__)]
    assert not torch.equal(*theirs(2)), "MONAI repeats a pass"
    assert predictor.predict(file).uncertainty.epistemic > 0, "ours repeats a pass"

    contenders = {
        "its sliding window as the tutorial has it": partial(forms[f"4 {layouts[0]}"], PASSES),
        "its sliding window at its fastest": partial(theirs, PASSES),
        "ours": partial(predictor.predict, file),
    }
    times, name = race(contenders, seconds=4, rounds=2), f"{_name(RACED)} T={PASSES}"
    for contender, taken in times.items():
        yield Row(f"{name}: {contender}, s", taken)
    usual, fastest, ours = times.values()
    yield at_least(f"{name}: speed against the tutorial's sliding window, ×", usual / ours, 5)
    yield at_least(f"{name}: speed against the fastest sliding window, ×", fastest / ours, 5)


def scaling(predictor: Predictor, folder: Path) -> Iterator[Row]:
    """The whole command for memory, and the prediction alone for time."""
    large, tenth, name = _scan(folder, LARGE), _scan(folder, TENTH), _name(LARGE)
    output = "--output", folder / "masks", "--maps", "none"
    peak = command("predict", "--model", predictor.release.folder, *output, large)
    yield at_most(f"{name}: peak memory of predict --output --maps none, MB", peak, 2000)

    def seconds(file: Path) -> float:
        start = time.perf_counter()
        predictor.predict(file)
        return time.perf_counter() - start

    before, taken, after = map(seconds, (tenth, large, tenth))
    yield Row(f"{name}: with the mask alone, s", taken)
    yield at_most(
        f"{name}: time against a tenth of the voxels, ×", 2 * taken / (before + after), 12
    )


def _sliding(network: nn.Module, voxels: Tensor, batch: int) -> Callable[[int], list[Tensor]]:
    layers = masked_layers(network).values()

    @torch.inference_mode()
    def one_pass() -> Tensor:
        with using_masks(network, [torch.rand(it.mask_shape) >= it.rate for it in layers]):
            return sliding_window_inference(voxels, TILE, batch, network, OVERLAP)

    return lambda passes: [one_pass() for _ in range(passes)]


def _scan(folder: Path, shape: tuple[int, ...]) -> Path:
    """Noise of 16 bits, at the network's own spacing."""
    file = folder / f"{shape[0]}.nii"
    as_nifti(np.random.default_rng(0).integers(-1000, 1000, shape, np.int16)).to_filename(file)
    return file


def _name(shape: tuple[int, ...]) -> str:
    return f"MONAI UNet {'×'.join(map(str, shape))}"


if __name__ == "__main__":
    show(rows())
