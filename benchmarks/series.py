"""One series through every interface, and reading it against SimpleITK.

The floor is the bare graph on as many slices, with nothing to read. The command's time includes
its start. Memory is the peak of the process that answers.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import inputs
from benchmarks.harness import Row, at_most, race
from benchmarks.processes import command, peak_megabytes
from benchmarks.scaling import apart
from dropweights import Client, Predictor
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import one_series
from dropweights.inputs import BATCH_SIZE
from dropweights.release.repository import bundled_repository
from tests.series import dicom_slices, write_dicom, write_enhanced, write_nifti
from tests.serving import serving
from tests.triton.install import INSTALLED
from tests.triton.real import Triton

MODEL = "brain-mri"
SHAPES = ((30, 256, 256), (300, 512, 512))
INTERFACES = ("Python", "CLI", "gRPC", *["gRPC on Triton"] * INSTALLED.exists())


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        title = " × ".join(map(str, reversed(shape)))
        with TemporaryDirectory() as scratch:
            sources = apart(_written, Path(scratch), shape)
            for kind, source in sources.items():
                ours, theirs = apart(_reading, source)
                yield Row(f"read {title} as {kind}: ms", ours * 1000)
                yield Row(f"read {title} as {kind}: time against SimpleITK, ×", ours / theirs)
            for interface in INTERFACES:
                seconds, floor, peak = apart(_answering, sources["DICOM files"], interface)
                name = f"classify {title} as DICOM files, {interface}"
                yield Row(f"{name}: ms", seconds * 1000)
                yield Row(f"{name}: time against the bare graph, ×", seconds / floor)
                yield at_most(f"{name}: peak memory, MB", peak, 1000)


def _written(folder: Path, shape: tuple[int, int, int]) -> dict[str, Path]:
    plane = np.asarray(inputs.scene(*shape[1:]))
    plane = (plane * (4000 / plane.max())).astype(np.uint16)
    volume = np.array([np.roll(plane, index, axis=0) for index in range(shape[0])])
    window = {"WindowCenter": 2000, "WindowWidth": 4000}
    return {
        "DICOM files": write_dicom(folder / "files", dicom_slices(volume, **window)),
        "enhanced multi-frame": write_enhanced(folder / "enhanced.dcm", volume, **window),
        ".nii.gz": write_nifti(folder / "volume.nii.gz", volume),
    }


def _reading(source: Path) -> tuple[float, ...]:
    import SimpleITK  # Here, so that it is not counted in the memory of the other rows.

    def theirs() -> object:
        listing = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames
        return SimpleITK.ReadImage(listing(str(source)) if source.is_dir() else source)

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    contenders = {"ours": lambda: read_volume(one_series(source)), "theirs": theirs}
    return tuple(race(contenders, seconds=0.5, rounds=2).values())


def _answering(folder: Path, interface: str) -> tuple[float, float, float]:
    predictor, pid, peaks = Predictor(MODEL), os.getpid(), []
    rule, slices = predictor.manifest.preprocessing, len(list(folder.iterdir()))
    pixels = np.zeros((BATCH_SIZE, *rule.shape), rule.dtype)

    def bare_graph() -> None:
        for start in range(0, slices, BATCH_SIZE):
            predictor.run(pixels[: slices - start])

    with ExitStack() as stack:
        answer: Callable[[], object]
        if interface == "Python":
            answer = lambda: predictor.predict_series(folder)  # noqa: E731
        elif interface == "CLI":
            line = "predict", "--model", MODEL, "--series", "--json", folder
            answer = lambda: peaks.append(command(*line))  # noqa: E731
        else:
            flags = ()
            if "Triton" in interface:
                flags = (
                    "--triton",
                    stack.enter_context(Triton()).start(bundled_repository()).address,
                )
            server = stack.enter_context(serving(*flags))
            client, pid = stack.enter_context(Client(server.address)), server.process.pid
            answer = lambda: client.predict_series(MODEL, folder)  # noqa: E731
        seconds, floor = race({"ours": answer, "floor": bare_graph}, seconds=0.5, rounds=2).values()
        return seconds, floor, max(peaks) if peaks else peak_megabytes(pid)
