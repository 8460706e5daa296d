"""Training, export, calibration, evaluation and saliency, on the `small-cnn` recipe.

A command's time includes its start. The floor of training is decoding plus a bare optimiser loop.
That of saliency is one gradient per member and pass. The others' is decoding plus the bare graph.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.nn import functional

from benchmarks import inputs
from benchmarks.harness import Row
from benchmarks.interfaces import bare_graph
from benchmarks.processes import command, peak_megabytes
from benchmarks.scaling import Work, apart, scaling_rows, times
from dropweights import Predictor
from dropweights.inputs import prepare_batches, stack
from dropweights_export import convert, export_network
from dropweights_export.nn.networks import build_ensemble
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.training.devices import mixed_precision

MODEL = "small-cnn"
SIZES = {224: 400, 1024: 100}
"""How many images there usually are, by their side."""
PASSES = 2

Line = Callable[[int], tuple[object, ...]]
"""A command's arguments, for the usual size (0) or the tenfold one (1)."""


def rows() -> Iterator[Row]:
    for side, images in SIZES.items():
        with TemporaryDirectory() as scratch:
            yield from _on_images(Path(scratch), side, images)


def _on_images(folder: Path, side: int, images: int) -> Iterator[Row]:
    own, site = (
        [inputs.labelled(folder / f"{name}{n}", n, side) for n in (images, 10 * images)]
        for name in ("own", "site")
    )
    files, fresh = sorted(site[0].parent.glob("*.jpg")), (folder / str(n) for n in count())
    command("train", MODEL, "--data", own[0], "--epochs", 1, "--out", folder / "run")
    command("export", folder / "run", "--to", folder)
    graph, runs = partial(bare_graph, Predictor(folder / MODEL), files), {}

    def train(size: int) -> tuple[object, ...]:
        runs[size] = next(fresh)
        return "train", MODEL, "--data", own[size], "--epochs", 1, "--out", runs[size]

    def export(size: int) -> tuple[object, ...]:
        return "export", runs[size], "--to", next(fresh)

    def on_site(name: str, output: str, size: int) -> tuple[object, ...]:
        return name, "--model", folder / MODEL, "--data", site[size], output, f"{next(fresh)}.html"

    def explain(size: int) -> tuple[object, ...]:
        output = ("--output", f"{next(fresh)}.png")
        return "explain", runs[0], files[0], "--passes", PASSES * 10**size, *output

    data = f"{images} JPEGs of {side}²"
    cases: dict[str, tuple[Line, Work]] = {
        f"train an epoch on {data}": (train, partial(_bare_epoch, files)),
        f"export a run of {data}": (export, graph),
        f"calibrate on {data}": (partial(on_site, "calibrate", "--to"), graph),
        f"evaluate {data}, with a report": (partial(on_site, "evaluate", "--report"), graph),
        f"explain a JPEG of {side}² with {PASSES} passes": (explain, _bare_gradients),
    }
    for title, (line, floor) in cases.items():
        yield from scaling_rows(f"{title}, CLI", *_command(line, floor))
    found = apart(_own_network, own, site, folder / "networks")
    yield from scaling_rows(f"export a user's network with twice {data}, Python", *found)


def _command(line: Line, floor: Work) -> tuple[tuple[float, float, float], float]:
    peaks = []
    usual, tenfold = (lambda size=size: peaks.append(command(*line(size))) for size in (0, 1))
    return times(usual, tenfold, floor), max(peaks)


def _own_network(
    own: list[Path], site: list[Path], repository: Path
) -> tuple[tuple[float, float, float], float]:
    layers = torch.nn.Conv2d(1, 16, 3, 2), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(4)
    plain = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(256, 4))
    network = convert(plain, ["4"], rate=0.3, shape=(1, 128, 128))
    settings = {"classes": inputs.CLASSES, "size": 128, "mean": [0.5], "std": [0.25]}
    settings |= {"referral": {"alpha": 0.1}}
    names = (f"network{number}" for number in count())

    def export(size: int) -> Path:
        data = {"trained_on": own[size], "held_out": site[size]}
        return export_network(network, repository, name=next(names), **data, **settings).folder

    files = [path for data in (own[0], site[0]) for path in data.parent.glob("*.jpg")]
    floor = partial(bare_graph, Predictor(export(0)), files)
    return times(partial(export, 0), partial(export, 1), floor), peak_megabytes(os.getpid())


def _bare_epoch(files: list[Path]) -> None:
    recipe = load_recipe(MODEL)
    ensemble = build_ensemble(recipe, 4).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(ensemble.parameters())
    decoded = [item for batch in prepare_batches(files, recipe.input) for item in batch]
    trained = round(len(files) * (1 - recipe.split.validation - recipe.split.calibration))
    for pixels in torch.from_numpy(stack(decoded[:trained])).split(recipe.training.batch_size):
        with mixed_precision(pixels.device):
            logits = ensemble(pixels).flatten(0, 1)
        functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long)).backward()
        optimiser.step()
        optimiser.zero_grad()


def _bare_gradients() -> None:
    recipe = load_recipe(MODEL)
    ensemble = build_ensemble(recipe, 4).eval().requires_grad_(False)
    pixels = torch.rand(1, 1, recipe.input.size, recipe.input.size, requires_grad=True)
    for _ in range(PASSES):
        ensemble(pixels).sum().backward()
