"""`dropweights predict`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

import typer

from dropweights.cli import connection, options
from dropweights.cli.answers import Answer, Answers, print_json, print_table
from dropweights.cli.messages import report_skips
from dropweights.errors import DropweightsError, ImageError, InputError
from dropweights.limits import DEFAULT_LIMITS, Limits
from dropweights.prediction import MapName, Prediction

_MAPS: tuple[MapName, ...] = get_args(MapName)


def predict(
    paths: options.Images,
    model: options.Model,
    version: options.Version = None,
    repository: options.Repository = None,
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Ask this server instead.")
    ] = None,
    ca: connection.Ca = None,
    cert: connection.Cert = None,
    key: connection.Key = None,
    token_file: connection.TokenFile = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="cpu")
    ] = None,
    json: options.Json = False,
    samples: Annotated[
        bool, typer.Option("--samples", help="With --json, add the probabilities of every pass.")
    ] = False,
    frame: options.Frame = None,
    output: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="The folder for a segmentation's masks and maps."),
    ] = None,
    maps: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help=f"With --output: none, or some of {', '.join(_MAPS)}.",
            show_default="all",
        ),
    ] = None,
    panel: Annotated[bool, typer.Option(help="With --output, draw STEM.panel.png.")] = True,
    max_bytes: options.MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_pixels: options.MaxPixels = DEFAULT_LIMITS.max_pixels,
    max_answer_bytes: options.MaxAnswerBytes = DEFAULT_LIMITS.max_answer_bytes,
) -> None:
    """Answer for files and folders. The exit status is 1 if any image failed."""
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
        if server:
            client = cleanup.enter_context(connection.connect(server, ca, cert, key, token_file))
            answers = client.predict_many(
                model, files, version=version, frame=frame, samples=samples, maps=wanted
            )
        else:
            from dropweights.predictor import Predictor

            predictor = Predictor(model, version, repository, device=device or "cpu", limits=limits)
            answers = predictor.predict_many(files, frame=frame, samples=samples, maps=wanted)
        named: Answers = zip(map(str, files), answers, strict=True)
        if output:
            named = _saved(files, answers, output, panel, frame, limits)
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


def _saved(
    files: Sequence[Path],
    answers: Iterator[Prediction | DropweightsError],
    output: Path,
    panel: bool,
    frame: int | None,
    limits: Limits,
) -> Answers:
    """Write each answer's files, and let go of its maps before the next answer is made."""
    from dropweights.imaging.decoding import decode
    from dropweights.segmentation.output_folder import OutputFolder
    from dropweights.segmentation.panel import draw_panel

    folder = OutputFolder(output, files, frame)

    def save(file: Path) -> Answer:
        answer = next(answers)
        if not isinstance(answer, Prediction):
            return str(file), answer
        if not (found := answer.segmentation):
            raise InputError(f"{answer.model} classifies, so it has no masks; leave out --output")
        drawn = image = None
        if panel:
            # A server may decode more than this machine will. The panel then lacks the image.
            with suppress(ImageError):
                image = decode(file, frame=frame, limits=limits).image
            drawn = draw_panel(found, image)
        written = folder.save(file, found, drawn)
        return str(file), replace(answer, segmentation=replace(found, maps={})), *written

    return map(save, files)
