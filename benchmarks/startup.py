"""From a cold process to its first answer, against importing ONNX Runtime and Pillow."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.harness import Row, at_most, race
from benchmarks.processes import command
from dropweights import Client
from tests.serving import serving

MODEL = "brain-mri"
PYTHON = "import sys, dropweights; dropweights.Predictor(sys.argv[1]).predict(sys.argv[2])"


def rows() -> Iterator[Row]:
    def cold(*line: object) -> partial[object]:
        return partial(subprocess.run, [*map(str, line)], check=True, stdout=subprocess.DEVNULL)

    def serve() -> None:
        with serving() as server, Client(server.address) as client:
            client.predict(MODEL, jpeg)
            server.process.kill()

    script = Path(sys.executable).with_name("dropweights")
    with TemporaryDirectory() as scratch, serving() as running:
        jpeg, dicom = Path(scratch, "scan.jpg"), Path(scratch, "scan.dcm")
        jpeg.write_bytes(inputs.jpeg())
        dicom.write_bytes(inputs.dicom(inputs.scene(256, 256)))
        predict = ("predict", "--model", MODEL)
        starts = {
            "--help": (cold(script, "--help"), 2),
            "predict, a JPEG": (cold(script, *predict, jpeg), 5),
            "predict, a DICOM file": (cold(script, *predict, dicom), 5),
            "predict --server": (cold(script, *predict, "--server", running.address, jpeg), 5),
            "Python, a JPEG": (cold(sys.executable, "-c", PYTHON, MODEL, jpeg), None),
            "serve, every bundled model": (serve, None),
        }
        floor = cold(sys.executable, "-c", "import onnxruntime, PIL.Image")
        taken = race({name: it for name, (it, _) in starts.items()} | {"floor": floor}, 2, 4)
        yield Row("start-up: importing ONNX Runtime and Pillow, ms", taken["floor"] * 1e3)
        for name, (_, target) in starts.items():
            yield Row(f"start-up: {name}, ms", taken[name] * 1e3)
            title, ratio = (
                f"start-up: {name}, against those imports, ×",
                taken[name] / taken["floor"],
            )
            yield at_most(title, ratio, target) if target else Row(title, ratio)
        yield Row("start-up: predict, a JPEG, peak memory, MB", command(*predict, jpeg))
