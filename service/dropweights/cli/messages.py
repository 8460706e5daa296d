"""Lines that several commands print."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from dropweights.errors import printable

if TYPE_CHECKING:
    from dropweights.release.store import Release

_NAMED_SKIPS = 10


def report_skip(path: Path, why: str) -> None:
    typer.echo(f"skipped {printable(path)}: {why}", err=True)


def report_skips(skipped: Iterable[tuple[Path, str]]) -> None:
    """The first few for each reason, and a count of the rest: a CD's viewer has hundreds."""
    counts = Counter[str]()
    for path, why in skipped:
        counts[why] += 1
        if counts[why] <= _NAMED_SKIPS:
            report_skip(path, why)
    for why, count in counts.items():
        if count > _NAMED_SKIPS:
            typer.echo(f"skipped {count - _NAMED_SKIPS:,} more: {why}", err=True)


def announce_release(release: "Release") -> None:
    from dropweights.release.card import describe_certificate, describe_series

    typer.echo(f"Wrote {printable(release.folder)}.")
    for paragraph in (*describe_certificate(release.manifest), *describe_series(release.manifest)):
        typer.echo(printable(paragraph))
