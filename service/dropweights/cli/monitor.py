"""`dropweights monitor`."""

from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli.options import Json
from dropweights.errors import InputError

BROKEN = 3
"""The exit status. 1 is an error, and 2 a wrong command line."""


def monitor(
    audit_log: Annotated[
        list[Path], typer.Option(help="The audit logs of every replica, plain or as .gz files.")
    ],
    more_logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", hidden=True)
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A CSV file of later labels, each with an id of its case.")
    ] = None,
    audit_key: Annotated[
        Path | None,
        typer.Option(
            envvar="DROPWEIGHTS_AUDIT_KEY",
            help="The server's key. It is needed for labels by patient id or UID.",
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Report on this model alone.")] = None,
    repository: Annotated[
        Path | None,
        typer.Option(
            envvar="DROPWEIGHTS_REPOSITORY",
            help="The releases behind older logs, whose lines do not state their limits.",
            show_default="the bundled releases",
        ),
    ] = None,
    scanner: Annotated[
        list[str] | None,
        typer.Option(metavar="HASH=NAME", help="What the report calls a scanner. Repeatable."),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page to this file.")] = None,
    json: Json = False,
) -> None:
    """Check from audit logs and later labels whether each certificate still holds.

    The exit status is 3 if a certified limit is broken.
    """
    from dropweights.evaluation.report.files import prepare_page, write_whole
    from dropweights.monitoring.feedback import analysis
    from dropweights.monitoring.feedback import report as views
    from dropweights.monitoring.identifiers import read_key

    pairs = [given.partition("=") for given in scanner or ()]
    if not all(hashed and name for hashed, _, name in pairs):
        raise InputError("give --scanner as HASH=NAME; `dropweights scanners` prints the hash")
    names = {hashed.strip().lower(): name for hashed, _, name in pairs}
    if report:
        prepare_page(report)
    key = read_key(audit_key) if audit_key else None
    found = analysis.monitor([*audit_log, *(more_logs or ())], labels, key, model, repository)
    if report:
        write_whole(report, views.render(found, names))
    if json:
        typer.echo(views.as_json(found, names))
    else:
        views.show(found, names)
    if found.broken:
        raise typer.Exit(BROKEN)
