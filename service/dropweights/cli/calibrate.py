"""`dropweights calibrate`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from dropweights.cli import options
from dropweights.cli.labelled import read_split
from dropweights.cli.messages import announce_release
from dropweights.errors import InputError, printable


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
    confidence: Annotated[float | None, _kept("The confidence in every limit, 1 − δ.")] = None,
    miss_cap: Annotated[
        list[str] | None,
        _kept(
            "Limit the share of a class that is accepted and missed. CLASS=none waives that "
            "class's cap, and a bare none restores the default of 0.25 for every class.",
            "CLASS=SHARE",
        ),
    ] = None,
    sensitivity: Annotated[
        list[str] | None,
        _kept("Screen for a class: label at least this share of its cases so.", "CLASS=SHARE"),
    ] = None,
    prevalence: Annotated[
        list[str] | None,
        _kept("A class's share of your patients, if this data has more of it.", "CLASS=SHARE"),
    ] = None,
    set_level: Annotated[
        float | None, _kept("The share of each class's cases whose prediction set holds it.")
    ] = None,
    max_coverage: Annotated[
        float | None, _kept("Accept at most this share of images, however few errors they have.")
    ] = None,
    passes: Annotated[
        int | None,
        typer.Option(min=2, max=1000, help="Passes per member, T.", show_default="the release's"),
    ] = None,
    measure: Annotated[
        str | None, _kept("The uncertainty measure that the threshold applies to, such as entropy.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        _kept("Multiply a class's probability by this when choosing the label.", "CLASS=WEIGHT"),
    ] = None,
    independent: Annotated[
        bool,
        typer.Option(
            "--independent", help="State that each ungrouped image is a different patient."
        ),
    ] = False,
    allow_uncertified: Annotated[
        bool,
        typer.Option(
            "--allow-uncertified",
            help="Write the version even if it certifies nothing and the newest one is certified.",
        ),
    ] = False,
    set_name: Annotated[
        str, typer.Option(help="A name for this data. Every answer will state it.")
    ] = "site data",
) -> None:
    """Certify a model on your own labelled images, and write the result as its next version."""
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
    kept, classes = release.manifest.certificate.target, release.manifest.capped_classes
    changes = {
        "alpha": alpha,
        "delta": None if confidence is None else round(1 - confidence, 12),
        "measure": measure,
        "set_level": set_level,
        "max_coverage": max_coverage,
        "miss_caps": _by_class(miss_cap, classes, "--miss-cap", kept.miss_caps),
        "sensitivity": _by_class(sensitivity, classes, "--sensitivity", {}),
        "prevalence": _by_class(prevalence, classes, "--prevalence", {}),
        "costs": _by_class(cost, classes, "--cost", {}),
    }
    with validating("the target"):
        target = Target.model_validate(
            kept.model_dump() | {key: value for key, value in changes.items() if value is not None}
        )
    examples = read_split(data, release.manifest.task.kind, split, default="calibration")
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
    pairs: Sequence[str] | None, classes: Sequence[str], option: str, kept: Mapping[str, object]
) -> dict[str, object] | None:
    """Add `CLASS=VALUE` pairs, in any letter case, to the `kept` ones. `none` clears those."""
    from dropweights.datasets.names import class_named

    if not pairs:
        return None
    given = [pair for pair in pairs if pair.strip().lower() != "none"]
    values = dict(kept) if len(given) == len(pairs) else {}
    for pair in given:
        name, equals, value = pair.rpartition("=")
        if not equals:
            raise InputError(f"{option}: {pair!r} is not CLASS=NUMBER, such as {classes[0]}=0.05")
        values[class_named(name, classes, option)] = value
    return values
