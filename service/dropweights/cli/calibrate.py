"""`dropweights calibrate`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from dropweights.cli import options
from dropweights.cli.labelled import read_split
from dropweights.cli.messages import announce_release, printable
from dropweights.errors import InputError


def _kept(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default="the release's")


def calibrate(
    model: options.Model,
    data: options.Data,
    to: options.To,
    version: options.Version = None,
    repository: options.Repository = None,
    split: Annotated[
        str | None,
        typer.Option(help="The split to use.", show_default="calibration, or all undivided data"),
    ] = None,
    alpha: Annotated[float | None, _kept("The error rate allowed among accepted cases.")] = None,
    confidence: Annotated[float | None, _kept("The confidence in that bound, 1 − δ.")] = None,
    passes: Annotated[
        int | None,
        typer.Option(min=2, max=1000, help="Passes per member, T.", show_default="the release's"),
    ] = None,
    measure: Annotated[str | None, _kept("The uncertainty that ranks cases.")] = None,
    miss_cap: Annotated[
        list[str] | None,
        _kept("Cap the share of a class that is accepted under another label.", "CLASS=SHARE"),
    ] = None,
    cost: Annotated[
        list[str] | None, _kept("Weigh a class when choosing the label.", "CLASS=WEIGHT")
    ] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Each ungrouped image is a different patient.")
    ] = False,
    allow_uncertified: Annotated[
        bool,
        typer.Option(
            "--allow-uncertified",
            help="If nothing can be certified, outrank a certified version all the same.",
        ),
    ] = False,
    set_name: Annotated[
        str, typer.Option(help="The data's name, which every answer will state.")
    ] = "site data",
) -> None:
    """Write a next version, certified on your own labelled images."""
    from dropweights.calibration.recalibration import recalibrate
    from dropweights.release.manifest import Target
    from dropweights.release.repository import find_release, model_folders
    from dropweights.validation import validating

    # The new version will outrank those in `to`, so it must follow on from them, and not from a
    # bundled model of the same name.
    if repository is None and to.is_dir() and model in model_folders(to):
        repository = to
    release = find_release(model, version, repository)
    if confidence is not None and not 0.5 <= confidence < 1:
        raise InputError("--confidence must be at least 0.5 and below 1, such as 0.95")
    changes = {
        "alpha": alpha,
        "delta": None if confidence is None else round(1 - confidence, 12),
        "measure": measure,
        "miss_caps": _by_class(miss_cap, release.manifest.classes, "--miss-cap"),
        "costs": _by_class(cost, release.manifest.classes, "--cost"),
    }
    with validating("the target"):
        target = Target.model_validate(
            release.manifest.certificate.target.model_dump()
            | {key: value for key, value in changes.items() if value is not None}
        )
    examples = read_split(data, release.manifest.task, split, default="calibration")
    typer.echo(f"Calibrating {printable(release.folder)}.", err=True)
    announce_release(
        recalibrate(
            release,
            examples,
            to,
            calibration_set=set_name,
            target=target,
            passes=passes,
            independent=independent,
            allow_uncertified=allow_uncertified,
        )
    )


def _by_class(
    pairs: Sequence[str] | None, classes: Sequence[str], option: str
) -> dict[str, str] | None:
    """Read `CLASS=VALUE` pairs, in any letter case; `none` alone clears the release's own."""
    from dropweights.datasets.names import class_named

    if not pairs:
        return None
    values = {}
    for pair in pairs if list(pairs) != ["none"] else ():
        name, equals, value = pair.rpartition("=")
        if not equals:
            raise InputError(f"{pair!r} is not CLASS=NUMBER, such as {classes[0]}=0.05")
        values[class_named(name, classes, option)] = value
    return values
