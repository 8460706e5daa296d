"""`dropweights preview`: an image as it is decoded, or as a model is given it."""

from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dropweights.cli.options import Frame, MaxBytes, MaxPixels, Repository, Version
from dropweights.cli.pictures import write_picture
from dropweights.errors import ImageError, InputError
from dropweights.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from PIL import Image

    from dropweights.imaging.preprocessing import Pixels


def preview(
    file: Annotated[Path, typer.Argument(help="A DICOM, PNG, JPEG, TIFF or BMP file.")],
    output: Annotated[
        Path, typer.Option(help="The PNG file to write. Only an earlier preview is overwritten.")
    ],
    frame: Frame = None,
    model: Annotated[
        str | None,
        typer.Option(help="Show this model's input: a model's name, or a release's folder."),
    ] = None,
    version: Version = None,
    repository: Repository = None,
    max_bytes: MaxBytes = DEFAULT_LIMITS.max_bytes,
    max_pixels: MaxPixels = DEFAULT_LIMITS.max_pixels,
) -> None:
    """Write an image as it is decoded, or as a model is given it, to a PNG without metadata."""
    from dropweights.imaging.decoding import decode
    from dropweights.inputs import prepare

    if output.suffix.lower() != ".png":
        raise InputError(f"the preview is a PNG; give --output a .png name, not {output.name}")
    if version and not model:
        raise InputError("--version chooses a version of a model; give --model too")
    limits, note = Limits(max_bytes, max_pixels), ""
    try:
        if model:
            from dropweights.release.repository import find_release

            rule = find_release(model, version, repository).manifest.preprocessing
            prepared = prepare(file, rule, frame, limits)
            image, modality, note = (
                _drawn(prepared.pixels),
                prepared.modality,
                f", rule {rule.rule}",
            )
        else:
            scan = decode(file, frame=frame, limits=limits)
            image, modality = scan.upright_image(), scan.modality
    except ImageError as error:
        raise type(error)(f"{file}: {error}") from None
    image.save(png := BytesIO(), "PNG")
    write_picture(output, png.getvalue(), file, b"dwPV")
    colour = "grey" if image.mode == "L" else "colour"
    note = (f", modality {modality}" if modality else "") + note
    typer.echo(f"{output}: {image.width} × {image.height}, {colour}{note}")


def _drawn(pixels: "Pixels") -> "Image.Image":
    """Three channels are colour, and any other number lie side by side. Floats span 0 to 255.

    A volume shows its middle slice.
    """
    import numpy as np
    from PIL import Image

    from dropweights.imaging.arrays import eight_bits
    from dropweights.imaging.scan import own_range

    pixels = pixels[:, pixels.shape[1] // 2] if pixels.ndim == 4 else pixels
    values = np.dstack(list(pixels)) if len(pixels) == 3 else np.hstack(list(pixels))
    return Image.fromarray(eight_bits(own_range(values, format_1=False), values))
