"""A synthetic multi-label data set, and a small sigmoid network that learns it in seconds."""

import csv

import numpy as np
from PIL import Image, ImageDraw

FINDINGS = ("Bar", "Disc", "Ring")
SHARES = (0.4, 0.5, 0.3)
SIZE = 32


def draw_findings(present, rng):
    """A bright frame, with each finding in a place of its own."""
    image = Image.fromarray(rng.integers(0, 60, (SIZE, SIZE), dtype=np.uint8))
    pen, (x, y), grey = ImageDraw.Draw(image), rng.integers(-1, 2, 2), int(rng.integers(150, 256))
    pen.rectangle((0, 0, SIZE - 1, SIZE - 1), outline=255)
    if "Bar" in present:
        pen.rectangle((6 + x, 23 + y, 26 + x, 27 + y), fill=grey)
    if "Disc" in present:
        pen.ellipse((4 + x, 5 + y, 13 + x, 14 + y), fill=grey)
    if "Ring" in present:
        pen.ellipse((17 + x, 4 + y, 28 + x, 15 + y), outline=grey, width=2)
    return image


def write_findings(folder, counts, seed=0):
    """`counts` maps a split to its number of patients. Labels are joined by |."""
    rng, rows = np.random.default_rng(seed), []
    for split, count in counts.items():
        for number in range(count):
            present = [it for it, p in zip(FINDINGS, SHARES, strict=True) if rng.random() < p]
            draw_findings(present, rng).save(folder / (path := f"{len(rows):04}.png"))
            label, group = "|".join(present) or "No Finding", f"patient-{seed}-{split}-{number}"
            rows.append((path, label, group, split, "FM"[number % 2]))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group", "split", "sex"), *rows])
    return folder


def sigmoid_network(folder):
    """Trained on the split `train`, for pixels from 0 to 1, with its layer `4` converted."""
    import torch
    from torch import nn

    from dropweights.datasets.examples import finding_matrix, read_examples
    from dropweights_export import convert

    examples = [it for it in read_examples(folder, task="multi-label") if it.split == "train"]
    pixels = torch.tensor(np.array([[np.asarray(Image.open(it.path))] for it in examples])) / 255
    truth = torch.tensor(finding_matrix(examples, FINDINGS)).float()
    torch.manual_seed(0)
    trunk = nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.AvgPool2d(8), nn.Flatten()
    network = nn.Sequential(*trunk, nn.Linear(96, 32), nn.ReLU(), nn.Linear(32, len(FINDINGS)))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for rows in torch.randint(len(examples), (120, 32)):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(
            network(pixels[rows]), truth[rows]
        ).backward()
        optimiser.step()
    return convert(network.eval(), ["4"], rate=0.1, shape=(1, SIZE, SIZE))
