"""A synthetic segmentation data set that a tiny U-Net learns in seconds."""

import csv

import numpy as np
from PIL import Image, ImageDraw

RECIPE = """
name = "cells"

[input]
rule = "robust-tile-2"
size = 64

[network]
architecture = "brunet"
widths = [8, 16]
rates = [0.1, 0.3]
masked_stages = 1

[segmentation]
classes = ["background", "dim", "bright"]
crop = 32
crops = 3
overlap = 16

[augmentation]
flip = true
quarter_turns = true

[training]
epochs = 4
batch_size = 8
optimiser = "muon"
learning_rate = 0.02

[split]
validation = 0.15
calibration = 0.45

[serving]
passes = 4

[referral]
alpha = 0.1
"""


def draw_cells(rng, height, width):
    """A noisy grey picture of dim and bright discs, and its mask of class indices."""
    mask = Image.new("L", (width, height))
    for number in range(2 + height * width // 1500):
        x, y, radius = rng.integers(width), rng.integers(height), rng.integers(5, 10)
        ImageDraw.Draw(mask).circle((x, y), radius, fill=1 + number % 2)
    mask = np.asarray(mask)
    return rng.normal(np.choose(mask, [40, 120, 210]), 12).clip(0, 255).astype(np.uint8), mask


def write_cells(folder, counts, seed=0):
    """`counts` maps a split to its number of images."""
    rng, rows = np.random.default_rng(seed), []
    for split, count in counts.items():
        for _ in range(count):
            names = [f"{kind}/{len(rows):03}.png" for kind in ("images", "masks")]
            for name, values in zip(names, draw_cells(rng, *rng.integers(48, 90, 2)), strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(folder / name)
            rows.append((*names, f"slide-{seed}-{len(rows)}", split))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "mask", "group", "split"), *rows])
    return folder


def dice(found, truth):
    """Of all foreground classes pooled, as a reference; 1 if both masks are empty."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return 2 * np.count_nonzero((found == truth) & (truth > 0)) / total if total else 1.0
