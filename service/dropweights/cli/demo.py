"""`dropweights demo`."""

from typing import Annotated

import typer

from dropweights.cli.answers import print_table
from dropweights.cli.sources import image_files

MODEL = "brain-mri"


def demo(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Your own images, to send after the samples.")
    ] = None,
) -> None:
    """Start the server on the bundled models, send it sample images and show the answers."""
    import asyncio

    from dropweights.cli.samples import sample_images
    from dropweights.client import Client
    from dropweights.imaging.sources import ImageSource
    from dropweights.server.lifecycle import running
    from dropweights.server.settings import Settings

    images: list[tuple[str, ImageSource]] = list(sample_images().items())
    images += [(str(path), path) for path in image_files(paths)] if paths else []

    def ask(address: str) -> bool:
        names, sources = zip(*images, strict=True)
        with Client(address) as client:
            return print_table(zip(names, client.predict_many(MODEL, sources), strict=True))

    async def show() -> bool:
        # Built from its defaults, so that variables meant for a real server do not apply.
        async with running(Settings.model_construct(port=0, metrics_port=0)) as listening:
            typer.echo(f"Serving {', '.join(listening.models)} over gRPC on {listening.address}.\n")
            return await asyncio.to_thread(ask, listening.address)

    if not asyncio.run(show()):
        raise typer.Exit(1)
