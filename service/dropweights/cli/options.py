"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[
    str, typer.Option(help="A model's name in the repository, or the folder of a release.")
]
Version = Annotated[
    int | None, typer.Option(min=1, help="The model's version.", show_default="the live one")
]
Repository = Annotated[
    Path | None,
    typer.Option(
        envvar="DROPWEIGHTS_REPOSITORY",
        help="The model repository: a folder that holds NAME/VERSION/ releases.",
        show_default="the bundled releases",
    ),
]
# As text: Typer's check of a path is slow, and one unreadable file would stop all the others.
Images = Annotated[list[str], typer.Argument(help="Image files, or folders to search for images.")]
Data = Annotated[
    Path,
    typer.Option(
        help="Labelled images: a CSV manifest, a folder, or a TOML file that describes one."
    ),
]
Frame = Annotated[
    int | None, typer.Option(help="Which frame of a multi-frame file to use, counted from 0.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
MaxBytes = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_BYTES",
        min=1,
        help="Refuse image files larger than this many bytes.",
    ),
]
MaxPixels = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_PIXELS",
        min=1,
        help="Refuse frames with more than this many pixels.",
    ),
]
MaxAnswerBytes = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_ANSWER_BYTES",
        min=1,
        help="Refuse a segmentation whose mask and maps would exceed this many bytes.",
    ),
]
MaxSeriesBytes = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_SERIES_BYTES",
        min=1,
        help="Refuse series larger than this many bytes.",
    ),
]
MaxVoxels = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_VOXELS",
        min=1,
        help="Refuse series with more than this many voxels.",
    ),
]
MaxSlices = Annotated[
    int,
    typer.Option(
        envvar="DROPWEIGHTS_MAX_SLICES",
        min=1,
        help="Refuse series with more than this many slices.",
    ),
]
To = Annotated[Path, typer.Option(help="The model repository to write the new version to.")]
