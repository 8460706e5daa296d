"""`dropweights predict`."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from dropweights.cli import connection, options
from dropweights.cli.answers import Answers, print_json, print_table
from dropweights.cli.sources import choose, image_files
from dropweights.errors import (
    DeadlineError,
    DropweightsError,
    ImageError,
    InputError,
    OverloadedError,
)
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Prediction

_MAPS: tuple[MapName, ...] = get_args(MapName)


def predict(
    paths: options.Images,
    model: options.Model,
    version: options.Version = None,
    repository: options.Repository = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Send the images to this server instead of running the model here.",
        ),
    ] = None,
    ca: connection.Ca = None,
    cert: connection.Cert = None,
    key: connection.Key = None,
    token_file: connection.TokenFile = None,
    device: Annotated[
        str | None,
        typer.Option(help="Where to run the model: cpu, cuda or cuda:N.", show_default="cpu"),
    ] = None,
    json: options.Json = False,
    samples: Annotated[
        bool, typer.Option("--samples", help="With --json, add the probabilities of every pass.")
    ] = False,
    frame: Annotated[
        str | None,
        typer.Option(
            metavar="N|all",
            help="Which frame of a multi-frame file to use, counted from 0, or all of them.",
        ),
    ] = None,
    series: Annotated[
        bool,
        typer.Option(
            "--series",
            help="Give one answer per DICOM series, multi-frame file or NIfTI file. "
            "A 3D model always does.",
        ),
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            file_okay=False, help="Write each segmentation's mask, maps and answer to this folder."
        ),
    ] = None,
    maps: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help=f"With --output, the maps to write: none, or some of {', '.join(_MAPS)}.",
            show_default="all",
        ),
    ] = None,
    panel: Annotated[
        bool,
        typer.Option(help="With --output, also draw each result as one picture, STEM.panel.png."),
    ] = True,
    dicom: Annotated[
        bool,
        typer.Option(
            "--dicom",
            help="With --output, also write each answer as the DICOM objects that a gateway sends.",
        ),
    ] = False,
    max_bytes: options.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_pixels: options.MaxPixels = DEFAULT_LIMITS.max_pixels,
    max_answer_bytes: options.MaxAnswerBytes = DEFAULT_LIMITS.max_answer_bytes,
    max_series_bytes: options.MaxSeriesBytes = DEFAULT_LIMITS.max_series_bytes,
    max_voxels: options.MaxVoxels = DEFAULT_LIMITS.max_voxels,
    max_slices: options.MaxSlices = DEFAULT_LIMITS.max_slices,
) -> None:
    """Predict each image or series, and accept or refer it. The exit status is 1 if any failed."""
    if samples and not json:
        raise InputError("--samples needs --json")
    if server and device:
        raise InputError("--device does not apply with --server; set it where the server starts")
    if not server and (ca or cert or key or token_file):
        raise InputError("--ca, --cert, --key and --token-file need --server")
    if (maps or dicom) and not output:
        raise InputError(f"{'--maps' if maps else '--dicom'} needs --output")
    wanted = _map_names(maps) if output else []
    number, every = _frame_choice(frame)
    files = image_files(paths, output)
    limits = Limits(
        max_bytes, max_pixels, max_answer_bytes, max_series_bytes, max_voxels, max_slices
    )
    with ExitStack() as cleanup:
        cleanup.enter_context(_orderly_termination())
        if server:
            client = cleanup.enter_context(connection.connect(server, ca, cert, key, token_file))
            many = partial(client.predict_many, model, version=version)
            one = partial(client.predict_series, model, version=version)
            listed = [it for it in client.models() if it.name == model]
            series |= any(it.reads_volumes for it in listed)
            segments = any(it.task == "segmentation" for it in listed)
        else:
            from dropweights.predictor import Predictor

            predictor = Predictor(model, version, repository, device=device or "cpu", limits=limits)
            many, one = partial(predictor.predict_many), partial(predictor.predict_series)
            series |= predictor.manifest.reads_volumes
            segments = predictor.manifest.task.kind == "segmentation"
        more = None
        if dicom:
            from dropweights.dicom_results.files import DicomFiles
            from dropweights.gateway.models import RemoteModel, Served

            served = RemoteModel(model, client).served() if server else Served.of(predictor.release)
            more = DicomFiles(served.class_codes, number, limits).writers
            wanted = wanted if maps or served.task == "segmentation" else []
        if series and frame is not None:
            raise InputError("--frame does not apply to a whole series; leave it out")
        chosen = choose(files, paths, limits, series=series, every_frame=every)
        ask: Callable[[Iterable[Any]], Iterator[Prediction | DropweightsError]]
        one = partial(one, samples=samples, maps=wanted)
        ask = partial(many, frame=number, samples=samples, maps=wanted)
        if series:
            ask = partial(_in_turn, one)
        elif every and not segments:
            from dropweights.cli.frames import answer_frames

            ask = partial(answer_frames, ask, one, limits)
        named: Answers
        if output:
            from dropweights.segmentation.result_files import ResultFiles

            results = ResultFiles(output, chosen.sources, panel, number, limits, more)
            saved = zip(chosen.names, map(results.save, ask(results.sources())), strict=True)
            named = ((name, *result) for name, result in saved)
        else:
            named = zip(chosen.names, ask(chosen.sources), strict=True)
        show = print_json if json else print_table
        if not show(chain(chosen.failed, named)):
            raise typer.Exit(1)


def _frame_choice(given: str | None) -> tuple[int | None, bool]:
    """The one frame that was named, and whether all of them were."""
    if given is None or given.lower() == "all":
        return None, given is not None
    try:
        return int(given), False
    except ValueError:
        raise InputError("--frame takes a number from 0 up, or all") from None


def _in_turn(
    predict: Callable[[Any], Prediction], sources: Iterable[Any]
) -> Iterator[Prediction | DropweightsError]:
    """A failure that every series would share ends the run."""
    for source in sources:
        try:
            yield predict(source)
        except (ImageError, OverloadedError, DeadlineError) as error:
            yield error


def _map_names(given: list[str] | None) -> list[MapName]:
    names = set(" ".join(given or _MAPS).lower().replace(",", " ").replace("-", "_").split())
    if names != {"none"} and not names <= set(_MAPS):
        raise InputError(f"--maps takes none, or some of: {', '.join(_MAPS)}")
    return [name for name in _MAPS if name in names]


@contextmanager
def _orderly_termination() -> Iterator[None]:
    """SIGTERM, as from `timeout` or a job scheduler, then unwinds as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
