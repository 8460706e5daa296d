"""The `dropweights` command. Commands import what they need when they run, to start quickly."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from dropweights.cli import (
    calibrate,
    demo,
    evaluate,
    gateway,
    import_onnx,
    loadtest,
    monitor,
    predict,
    preview,
    promotion,
    publish_masks,
    serve,
    shifts,
    stage_triton,
    training,
)
from dropweights.errors import DropweightsError, printable
from dropweights.imaging.dicom.codecs import leave_codecs_to_workers

app = typer.Typer(
    help="Medical-image inference that knows when it does not know. "
    "Research software, not a cleared medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"dropweights {version('dropweights')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for command in (
    demo.demo,
    predict.predict,
    serve.serve,
    gateway.gateway,
    gateway.gateway_failures,
    loadtest.loadtest,
    training.train,
    training.export,
    import_onnx.import_onnx,
    training.explain,
    calibrate.calibrate,
    evaluate.evaluate,
    monitor.monitor,
    promotion.promote,
    promotion.rollback,
    shifts.shifts,
    shifts.scanners,
    preview.preview,
    publish_masks.publish_masks,
    stage_triton.stage_triton,
):
    app.command()(command)


def main() -> None:
    """Run the command, and show an expected failure as one line."""
    leave_codecs_to_workers()
    atexit.register(gc.freeze)  # Or Python would search every library for garbage as it leaves.
    try:
        app()
    except (DropweightsError, OSError) as error:
        typer.echo(f"error: {printable(error)}", err=True)
        sys.exit(1)
