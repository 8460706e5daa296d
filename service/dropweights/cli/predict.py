"""`dropweights predict`."""

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer

from dropweights.cli import connection, options
from dropweights.cli.answers import Answers, print_json, print_table
from dropweights.cli.messages import report_skips
from dropweights.errors import InputError
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName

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
    frame: options.Frame = None,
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
    max_bytes: options.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_pixels: options.MaxPixels = DEFAULT_LIMITS.max_pixels,
    max_answer_bytes: options.MaxAnswerBytes = DEFAULT_LIMITS.max_answer_bytes,
) -> None:
    """Predict each image, and accept or refer it. The exit status is 1 if any image failed."""
    if samples and not json:
        raise InputError("--samples needs --json")
    if server and device:
        raise InputError("--device does not apply with --server; set it where the server starts")
    if not server and (ca or cert or key or token_file):
        raise InputError("--ca, --cert, --key and --token-file need --server")
    if maps and not output:
        raise InputError("--maps needs --output")
    wanted = _map_names(maps) if output else []
    files, limits = image_files(paths, output), Limits(max_bytes, max_pixels, max_answer_bytes)
    with ExitStack() as cleanup:
        cleanup.enter_context(_orderly_termination())
        if server:
            client = cleanup.enter_context(connection.connect(server, ca, cert, key, token_file))
            ask = partial(client.predict_many, model, version=version)
        else:
            from dropweights.predictor import Predictor

            predictor = Predictor(model, version, repository, device=device or "cpu", limits=limits)
            ask = partial(predictor.predict_many)
        ask = partial(ask, frame=frame, samples=samples, maps=wanted)
        named: Answers
        if output:
            from dropweights.segmentation.result_files import ResultFiles

            results = ResultFiles(output, files, panel, frame, limits)
            named = map(results.save, ask(results.sources()))
        else:
            named = zip(map(str, files), ask(files), strict=True)
        show = print_json if json else print_table
        if not show(named):
            raise typer.Exit(1)


def image_files(names: Sequence[str], output: Path | None = None) -> list[Path]:
    """Walk the folders among `names`, and say what is skipped."""
    from dropweights.imaging.files import find_images

    paths = [Path(name) for name in names]
    found = find_images(paths)
    files, skipped = found.files, found.skipped
    if output:
        from dropweights.segmentation.output_folder import is_result

        results = {path for path in set(files) - set(paths) if is_result(path, output)}
        skipped += [(path, "a result of an earlier run") for path in sorted(results)]
        files = [path for path in files if path not in results]
    report_skips(skipped)
    if not files:
        raise InputError(f"there is no image in {', '.join(names)}")
    return files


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
