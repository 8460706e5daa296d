"""Classifying and segmenting through every interface.

The floor is decoding plus the bare graph, in batches. The command's time includes its start.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from benchmarks import inputs
from benchmarks.harness import Row, at_most, race
from benchmarks.processes import command, peak_megabytes
from benchmarks.scaling import apart, scaling_rows, times
from dropweights import Client, Prediction, Predictor
from dropweights.inputs import prepare_batches, stack
from dropweights.prediction import MapName
from dropweights.release.repository import bundled_repository
from dropweights.tasks.tiling import as_tile, spans
from tests.serving import serving
from tests.triton.install import INSTALLED
from tests.triton.real import Triton

EMBEDDED = ("Python", "CLI", "unary gRPC", "streaming gRPC")
ON_TRITON = ("unary gRPC on Triton", "streaming gRPC on Triton")

Files = Sequence[Path]


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    usual: Files
    tenfold: Files
    maps: tuple[MapName, ...] = ()


def rows() -> Iterator[Row]:
    if not INSTALLED.exists():
        print("Triton's rows need `make install-triton`.", file=sys.stderr)
    with TemporaryDirectory() as scratch:
        sides = inputs.random.integers(160, 288, 1000).tolist()
        scans = _saved(Path(scratch), "scan.jpg", map(inputs.jpeg, sides))
        yield _command_against_python(scans)
        for case in _cases(Path(scratch), scans):
            for interface in EMBEDDED + (ON_TRITON if INSTALLED.exists() else ()):
                found = apart(_measure, case, interface, Path(scratch, "results"))
                yield from scaling_rows(f"{case.title}, {interface}", *found)


def _saved(folder: Path, name: str, contents: Iterable[bytes]) -> list[Path]:
    paths = []
    for number, content in enumerate(contents):
        paths.append(folder / f"{number}-{name}")
        paths[-1].write_bytes(content)
    return paths


def _cases(folder: Path, scans: Files) -> list[Case]:
    """Both sizes of each stay below the length at which `predict_many` changes its method."""
    saved = partial(_saved, folder)

    def slide(side: int) -> bytes:
        return inputs.encoded(inputs.cells(side), "PNG", compress_level=1)

    films = saved("film.dcm", (inputs.dicom(inputs.scene(1955, 1841)) for _ in range(4))) * 20
    tiles = saved("tile.png", map(slide, [256] * 20))
    slides = saved("slide.png", map(slide, [640, round(640 * 10**0.5)]))
    maps = get_args(MapName)
    return [
        Case("classify 40 small JPEGs", "brain-mri", scans[:40], scans[:400]),
        Case("classify 8 DICOM films of 7 MB", "brain-mri", films[:8], films),
        Case("segment 2 images of 256²", "nuclei", tiles[:2], tiles, maps),
        Case("segment one image of 640²", "nuclei", slides[:1], slides[1:], maps),
    ]


def _command_against_python(files: Files) -> Row:
    predictor, line = Predictor("brain-mri"), ("predict", "--model", "brain-mri", "--json")
    taken = race(
        {
            "start": lambda: command(*line, files[0]),
            "CLI": lambda: command(*line, *files),
            "Python": lambda: list(predictor.predict_many(files)),
        },
        seconds=1,
        rounds=12,
    )
    name = f"the CLI on {len(files):,} images, start-up aside, against predict_many, ×"
    return at_most(name, (taken["CLI"] - taken["start"]) / taken["Python"], 1.2)


def _measure(case: Case, interface: str, results: Path) -> tuple[tuple[float, ...], float]:
    """The times, and the peak memory of this process, the command or the front end."""
    predictor, pid, peaks = Predictor(case.model), os.getpid(), []
    with ExitStack() as stack:
        answer: Callable[[Files], object]
        if interface == "Python":
            answer = lambda files: _drain(predictor.predict_many(files, maps=case.maps))  # noqa: E731
        elif interface == "CLI":
            output = ("--output", results, "--no-panel") if case.maps else ()
            line = ("predict", "--model", case.model, "--json", *output)
            answer = lambda files: peaks.append(command(*line, *files))  # noqa: E731
        else:
            flags = ()
            if interface in ON_TRITON:
                triton = stack.enter_context(Triton()).start(bundled_repository())
                flags = ("--triton", triton.address)
            server = stack.enter_context(serving(*flags))
            client, pid = stack.enter_context(Client(server.address)), server.process.pid
            answer = _remote(client, case, streaming=interface.startswith("streaming"))
        seconds = times(
            lambda: answer(case.usual),
            lambda: answer(case.tenfold),
            lambda: bare_graph(predictor, case.usual),
        )
        return seconds, max(peaks) if peaks else peak_megabytes(pid)


def _remote(client: Client, case: Case, *, streaming: bool) -> Callable[[Files], None]:
    if streaming:
        return lambda files: _drain(client.predict_many(case.model, files, maps=case.maps))
    return lambda files: _drain(client.predict(case.model, it, maps=case.maps) for it in files)


def _drain(answers: Iterable[object]) -> None:
    for answer in answers:
        assert isinstance(answer, Prediction), answer


def bare_graph(predictor: Predictor, files: Files) -> None:
    rule, task = predictor.manifest.preprocessing, predictor.manifest.task
    for batch in prepare_batches(files, rule):
        if not rule.tiled:
            predictor.run(stack(batch))
            continue
        for item in batch:
            down, across = (spans(n, rule.size, task.overlap) for n in item.pixels.shape[1:])
            for _ in range(len(down) * len(across)):
                predictor.run(as_tile(item.pixels, rule.shape)[None])
