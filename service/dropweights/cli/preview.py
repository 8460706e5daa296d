"""`dropweights preview`: an image as it is decoded, or as a model is given it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dropweights.cli.options import Frame, MaxBytes, MaxPixels, Repository, Version
from dropweights.errors import ImageError, InputError
from dropweights.limits import DEFAULT_LIMITS, Limits

if TYPE_CHECKING:
    from PIL import Image

    from dropweights.imaging.preprocessing import Pixels

# An empty private PNG chunk. Its capital last letter tells editors to drop it when they save.
_MARK = b"dwPV"
_MARK_AT = slice(37, 41)  # The name of the chunk that follows the header.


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
    from PIL.PngImagePlugin import PngInfo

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
    replacing = output.exists() or output.is_symlink()
    if replacing and not (_is_preview(output) and not output.samefile(file)):
        raise InputError(f"--output would overwrite {output}; give it another name")
    mark = PngInfo()
    mark.add(_MARK, b"")
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("wb" if replacing else "xb") as stream:
        image.save(stream, "PNG", pnginfo=mark)
    colour = "grey" if image.mode == "L" else "colour"
    note = (f", modality {modality}" if modality else "") + note
    typer.echo(f"{output}: {image.width} × {image.height}, {colour}{note}")


def _is_preview(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(_MARK_AT.stop)[_MARK_AT] == _MARK


def _drawn(pixels: "Pixels") -> "Image.Image":
    """Three channels are colour, and any other number lie side by side. Floats span 0 to 255."""
    import numpy as np
    from PIL import Image

    from dropweights.imaging.arrays import eight_bits
    from dropweights.imaging.scan import own_range

    values = np.dstack(list(pixels)) if len(pixels) == 3 else np.hstack(list(pixels))
    return Image.fromarray(eight_bits(own_range(values, format_1=False), values))
