"""`dropweights calibrate`."""

from typing import Annotated

import typer

from dropweights.cli import options, target
from dropweights.cli.labelled import read_split
from dropweights.cli.messages import announce_release
from dropweights.errors import printable


def calibrate(
    context: typer.Context,
    model: options.Model,
    data: options.Data,
    to: options.To,
    version: options.Version = None,
    repository: options.Repository = None,
    split: Annotated[
        str | None,
        typer.Option(help="The split to use.", show_default="calibration, or all undivided data"),
    ] = None,
    alpha: target.Alpha = None,
    confidence: target.Confidence = None,
    miss_cap: target.MissCap = None,
    sensitivity: target.Sensitivity = None,
    prevalence: target.Prevalence = None,
    set_level: target.SetLevel = None,
    max_coverage: target.MaxCoverage = None,
    measure: target.Measure = None,
    cost: target.Cost = None,
    passes: Annotated[
        int | None,
        typer.Option(min=2, max=1000, help="Passes per member, T.", show_default="as before"),
    ] = None,
    eligibility: target.Eligibility = None,
    independent: target.Independent = False,
    allow_uncertified: Annotated[
        bool,
        typer.Option(
            "--allow-uncertified",
            help="Write the version even if it certifies nothing and the newest one is certified.",
        ),
    ] = False,
    set_name: target.SetName = "site data",
) -> None:
    """Certify a model on your own labelled images, and write the result as its next version.

    If the rows are whole series, a 2D classifier gets a certificate for its answers per series.
    """
    from dropweights.calibration.recalibration import recalibrate
    from dropweights.calibration.series_rows import are_series
    from dropweights.release.repository import find_release, model_folders

    # The new version will outrank those in `to`, so it must follow on from them, and not from a
    # bundled model of the same name.
    if repository is None and to.is_dir() and model in model_folders(to):
        repository = to
    release = find_release(model, version, repository)
    old = release.manifest
    examples = read_split(data, old.task.kind, split, default="calibration")
    kept = (old.for_series() if are_series(examples, old) else old).certificate.target
    wanted = target.read_target(context.params, old.capped_classes, kept)
    typer.echo(f"Calibrating {printable(release.folder)}.", err=True)
    announce_release(
        recalibrate(
            release,
            examples,
            to,
            calibration_set=set_name,
            target=wanted,
            passes=passes,
            eligibility=target.read_eligibility(eligibility),
            independent=independent,
            allow_uncertified=allow_uncertified,
        )
    )
