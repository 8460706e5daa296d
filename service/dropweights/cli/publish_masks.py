"""`dropweights publish-masks`."""

from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli.options import Model, Repository, Version


def publish_masks(
    model: Model,
    to: Annotated[Path, typer.Option(help="The Triton model repository to add the model to.")],
    version: Version = None,
    repository: Repository = None,
) -> None:
    """Publish a release as a Triton model that takes your own DropWeights masks as inputs."""
    from dropweights.release.repository import find_release
    from dropweights.release.triton_config import publish_explicit

    folder = publish_explicit(find_release(model, version, repository), to)
    typer.echo(f"Wrote {folder}. It returns raw logits, which no certificate covers.")
