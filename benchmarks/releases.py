"""Real releases to time: a recipe, trained briefly on made-up images, and exported by the commands.

They are made afresh, unless BENCH_RELEASES names a folder that keeps them between runs.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.processes import command
from dropweights import Predictor

_IMAGES = {"train": 160, "validation": 100, "calibration": 80}


@dataclass(frozen=True)
class Trained:
    """`repositories` is by precision."""

    name: str
    data: Path
    run: Path
    repositories: dict[str, Path]

    def validation_pixels(self, predictor: Predictor) -> torch.Tensor:
        files = sorted(self.data.glob("validation/*/*.jpg"))
        return torch.from_numpy(np.array([predictor.prepare(it).pixels for it in files]))


@contextmanager
def trained(name: str, *precisions: str) -> Iterator[Trained]:
    """In fp32, and in these precisions. The recipe is built in, or a file beside this one."""
    with TemporaryDirectory() as scratch:
        root = Path(os.environ.get("BENCH_RELEASES", scratch))
        data, folder, own = root / "data", root / name, Path(__file__).with_name(f"{name}.toml")
        if not data.exists():
            _write_images(data)
        repositories = {it: folder / it for it in ("fp32", *precisions)}
        if missing := [it for it in repositories.values() if not it.exists()]:
            recipe = own if own.exists() else name
            command("train", recipe, "--data", data, "--out", folder / "run", "--epochs", 8)
        for repository in missing:
            lax = "--alpha", 0.2, "--max-coverage", 0.99, "--precision", repository.name
            command("export", folder / "run", "--to", repository, *lax)
        yield Trained(name, data, folder / "run", repositories)


def _write_images(data: Path) -> None:
    for split, count in _IMAGES.items():
        for number in range(count):
            folder = data / split / inputs.CLASSES[number % 4]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(inputs.jpeg(kind=number % 4))
