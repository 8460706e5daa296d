"""From a file to a picture, and to model input. The floor is the codec's library alone."""

import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut
from pydicom.uid import JPEG2000Lossless

from benchmarks.harness import Row, at_least, at_most, race
from benchmarks.inputs import dicom, encoded, jpeg, scene
from benchmarks.processes import command, peak_megabytes
from benchmarks.scaling import apart, scaling_rows, times
from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare

RULE = Preprocessing(size=224)

FORMATS: dict[str, tuple[int, Callable[[int], bytes]]] = {
    "JPEG": (256, jpeg),
    "16-bit PNG": (512, lambda side: encoded(scene(side, side), "PNG")),
    "uncompressed DICOM": (1024, lambda side: dicom(scene(side, side))),
    "JPEG 2000 DICOM": (512, lambda side: dicom(scene(side, side), JPEG2000Lossless)),
}
"""Each with the usual side of its image."""

# Twice, since a process's first DICOM file also waits for pydicom to be imported.
REFUSAL = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
from dropweights.errors import ImageTooLargeError
from dropweights.imaging.decoding import decode
from dropweights.imaging.dicom.codecs import leave_codecs_to_workers
if sys.argv[1] == "a command":
    leave_codecs_to_workers()
data = sys.stdin.buffer.read()
for _ in range(2):
    start = time.perf_counter()
    try:
        decode(data)
    except ImageTooLargeError:
        print(time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    yield from _film()
    yield from _small_jpeg()
    yield from _refusals()
    (few, few_size), (many, many_size) = _peak_for_one_frame(20), _peak_for_one_frame(200)
    name = "extra memory for one frame of 200 over one of 20, MB"
    yield at_most(name, (many - few) / 1e6, (many_size - few_size) / 1e6)
    with TemporaryDirectory() as scratch:
        usual, tenfold = Path(scratch, "usual"), Path(scratch, "tenfold")
        for kind, (side, make) in FORMATS.items():
            usual.write_bytes(make(side))
            tenfold.write_bytes(make(round(side * 10**0.5)))
            for interface in ("Python", "CLI, with its start and the preview's PNG"):
                found = apart(_measure, kind, interface, usual, tenfold)
                yield from scaling_rows(f"decode one {kind} of {side}², {interface}", *found)


def _measure(
    kind: str, interface: str, usual: Path, tenfold: Path
) -> tuple[tuple[float, float, float], float]:
    peaks = []

    def preview(file: Path) -> None:
        peaks.append(command("preview", file, "--output", file.with_suffix(".png")))

    def floor() -> object:
        return pydicom.dcmread(usual).pixel_array if "DICOM" in kind else Image.open(usual).load()

    work = decode if interface == "Python" else preview
    seconds = times(partial(work, usual), partial(work, tenfold), floor)
    return seconds, max(peaks) if peaks else peak_megabytes(os.getpid())


def _refusals() -> Iterator[Row]:
    huge = dicom(scene(8, 8), Rows=60_000, Columns=60_000)
    for caller in ("a command", "a Python program"):
        line = [sys.executable, "-c", REFUSAL, caller]
        taken = [subprocess.check_output(line, input=huge).split() for _ in range(5)]
        first, later = np.median(np.array(taken, float), axis=0)
        yield Row(f"refusing a 60,000² header in {caller}, with the import of pydicom, s", first)
        yield at_most(f"refusing a 60,000² header in {caller}, after it, s", later, 0.1)


def _float_recipe(data: bytes) -> NDArray[np.uint8]:
    dataset = pydicom.dcmread(BytesIO(data))
    values = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    low, high = values.min(), values.max()
    levels = ((high - values) * (255 / (high - low))).astype(np.uint8)
    return np.asarray(Image.fromarray(levels).resize((RULE.size,) * 2, Image.Resampling.BILINEAR))


def _film() -> Iterator[Row]:
    data = dicom(scene(1955, 1841))
    difference = prepare(data, RULE).pixels[0].astype(int) - _float_recipe(data)
    assert np.abs(difference).mean() < 1, "both must compute the same picture"
    times = race({"ours": lambda: prepare(data, RULE).pixels, "float": lambda: _float_recipe(data)})
    yield Row("7 MB film to model input, ms", times["ours"] * 1e3)
    yield at_least("7 MB film against pydicom's float recipe, ×", times["float"] / times["ours"], 3)


def _small_jpeg() -> Iterator[Row]:
    data, rule = jpeg(), Preprocessing(size=64)

    def by_pillow() -> NDArray[np.uint8]:
        image = ImageOps.autocontrast(Image.open(BytesIO(data)))
        return np.asarray(image.resize((rule.size,) * 2, Image.Resampling.BILINEAR))

    times = race({"ours": lambda: prepare(data, rule).pixels, "Pillow": by_pillow})
    yield Row("224 × 224 JPEG to model input, ms", times["ours"] * 1e3)
    yield Row("224 × 224 JPEG against plain Pillow, ×", times["Pillow"] / times["ours"])


def _peak_for_one_frame(frames: int) -> tuple[int, int]:
    """The most bytes that Python and NumPy hold at once, and the file's size."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "stack.dcm")
        size = path.write_bytes(dicom(np.stack([scene(256, 256)] * frames)))
        decode(path, frame=0)
        tracemalloc.start()
        decode(path, frame=frames - 1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak, size
