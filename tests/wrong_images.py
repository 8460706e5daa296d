"""Kinds of image that no bundled model should find familiar. No model was fitted on them."""

from io import BytesIO

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits, load_sample_images

from dropweights.datasets.examples import read_examples, select_split
from tests.requirements import need_data

COUNT = 100


def split_of(name, split="test"):
    task = "segmentation" if name == "nuclei" else "classification"
    return select_split(read_examples(need_data(name), task=task), split, split)


def paths_of(name):
    return [example.path for example in split_of(name)]


def photographs(rng):
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        pictures = [*load_sample_images().images, np.asarray(Image.open(file))]
    for number in range(COUNT):
        picture, size = pictures[number % 3], rng.integers(200, 420)
        top, left = (rng.integers(length - size) for length in picture.shape[:2])
        yield picture[top : top + size, left : left + size]


def text(rng):
    for number in range(COUNT):
        paper, size = 255 * (number % 2), int(rng.integers(10, 40))
        page = Image.new("L", (400, 400), paper)
        lines = (
            "".join(rng.choice(list("abcdefghij klmnop RST 0123"), rng.integers(5, 60)))
            for _ in range(rng.integers(2, 30))
        )
        font = ImageFont.load_default(size)
        ImageDraw.Draw(page).text(rng.integers(0, 90, 2), "\n".join(lines), 255 - paper, font)
        yield np.asarray(page)


def noise(rng):
    for number in range(COUNT):
        shape = (rng.integers(64, 400),) * 2
        yield (rng.random(shape), rng.normal(size=shape), rng.random(shape) < 0.05)[number % 3]


def patterns(rng):
    y, x = np.indices((256, 256))
    for number in range(COUNT):
        angle, period = rng.uniform(0, np.pi), rng.uniform(2, 40)
        ramp, radius = x * np.cos(angle) + y * np.sin(angle), np.hypot(x - 128, y - 128)
        checks = (x // period + y // period) % 2
        yield (ramp, np.sin(ramp / period), np.sin(radius / period), checks)[number % 4]


def charts(rng):
    for number in range(COUNT // 2):
        figure = Figure((4, 3), facecolor="white" if number % 2 else "black")
        figure.add_subplot(facecolor="none").plot(rng.normal(size=(80, 3)).cumsum(axis=0))
        buffer = BytesIO()
        figure.savefig(buffer, format="png")
        yield buffer.getvalue()


def handwriting(rng):
    for digit in rng.permutation(load_digits().images)[:COUNT]:
        yield np.asarray(Image.fromarray(digit).resize((224, 224), Image.Resampling.BICUBIC))


DRAWN = {kind.__name__: kind for kind in (photographs, text, noise, patterns, charts, handwriting)}
