"""`dropweights promote` and `dropweights rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dropweights.errors import UnknownModelError, printable

if TYPE_CHECKING:
    from dropweights.release.store import Release

Name = Annotated[str, typer.Option(help="The model's name in the repository.")]
OwnRepository = Annotated[
    Path,
    typer.Option(
        envvar="DROPWEIGHTS_REPOSITORY", help="The model repository that the servers read."
    ),
]


def promote(
    model: Name,
    version: Annotated[int, typer.Option(min=1, help="The version to make live.")],
    repository: OwnRepository,
    allow_uncertified: Annotated[
        bool, typer.Option("--allow-uncertified", help="Allow a version that refers everything.")
    ] = False,
) -> None:
    """Make a version live. Running servers follow, and later versions wait for their promotion."""
    from dropweights.release import promotion

    _announce(promotion.promote(_folder(repository, model), version, allow_uncertified))


def rollback(model: Name, repository: OwnRepository) -> None:
    """Undo a model's last promotion. Running servers follow."""
    from dropweights.release import promotion

    _announce(promotion.roll_back(_folder(repository, model)))


def _folder(repository: Path, model: str) -> Path:
    from dropweights.release.repository import model_folders

    if model not in (folders := model_folders(repository)):
        known = ", ".join(folders) or "no release"
        raise UnknownModelError(f"there is no model {model!r}; the repository has: {known}")
    return folders[model]


def _announce(release: "Release") -> None:
    typer.echo(
        printable(f"Version {release.manifest.version} of {release.manifest.name} is live. ")
        + "Servers that do not pin the model take it up within seconds."
    )
