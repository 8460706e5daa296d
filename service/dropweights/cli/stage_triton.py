"""`dropweights stage-triton`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli.messages import report_skip
from dropweights.cli.options import Repository
from dropweights.errors import InputError, printable


def stage_triton(
    to: Annotated[
        Path, typer.Option(help="The folder that Triton will load: new, empty or staged before.")
    ],
    repository: Repository = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Make Triton refuse to start without a working GPU.")
    ] = False,
    pin: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VERSION", help="Fail if this version is missing or damaged."),
    ] = None,
) -> None:
    """Copy a repository's intact releases into a folder for Triton, and skip everything else."""
    from dropweights.release.triton_staging import stage

    pins = {}
    for given in filter(str.strip, ",".join(pin or ()).split(",")):
        if not (found := re.fullmatch(r"\s*(\S+?)\s*=\s*([0-9]+)\s*", given)):
            raise InputError("give --pin as NAME=VERSION, such as brain-mri=2")
        pins[found[1]] = int(found[2])
    for name, numbers in stage(repository, to, gpu, pins, report_skip).items():
        typer.echo(printable(f"Staged {name}: version {', '.join(map(str, numbers))}."))
