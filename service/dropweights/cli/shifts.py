"""`dropweights shifts` and `dropweights scanners`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dropweights.cli.options import Images
from dropweights.errors import InputError, printable

if TYPE_CHECKING:
    from dropweights.monitoring.drift.watch import Scanner


def shifts(
    state_dir: Annotated[
        Path, typer.Option(envvar="DROPWEIGHTS_STATE_DIR", help="The server's --state-dir.")
    ],
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    lift: Annotated[
        str | None,
        typer.Option(metavar="SCANNER", help="End this scanner's alarm, and test it afresh."),
    ] = None,
) -> None:
    """List each scanner's test for population shift, or lift a suspension."""
    import msgspec

    from dropweights.monitoring.drift.state import state_files

    if lift and not model:
        raise InputError("--lift needs --model, since each model tests a scanner on its own")
    lines = []
    for file in (it for it in state_files(state_dir) if model in (None, it.model)):
        with file.locked():
            if not (watch := file.read_if_changed()):
                continue
            for name, scanner in sorted(watch.scanners.items()):
                title = f"{file.model} version {file.version}, scanner {name}"
                if not lift:
                    lines.append(f"{title}: {_describe(scanner)}")
                elif name == lift.lower() and scanner.alerted:
                    watch.lift(name)
                    file.write(msgspec.json.encode(watch))
                    lines.append(f"{title}: lifted. Running servers follow within seconds.")
    if lift and not lines:
        raise InputError(f"{model} has no alarm for the scanner {lift!r}; list them without --lift")
    typer.echo("\n".join(map(printable, lines)) or "No scanner has been tested yet.")


def scanners(files: Images) -> None:
    """Print the hash by which logs, alerts and reports name the scanner of these DICOM files."""
    from dropweights.imaging.header import scanner_name
    from dropweights.imaging.series.search import find_series

    found = find_series(list(map(Path, files)))
    headers = [series.header for series in found.series if series.header]
    if not headers:
        raise InputError("there is no readable DICOM image among these files")
    for hashed, description in dict.fromkeys((it.scanner_hash, it.scanner) for it in headers):
        typer.echo(f"{scanner_name(hashed)}  {printable(description or '(the header names none)')}")


def _describe(scanner: "Scanner") -> str:
    patients, images = scanner.patients, scanner.images
    counts = f"{patients.counted:,} patients and {images.counted:,} images of unknown patients"
    if (alarm := patients.alarm or images.alarm) is None:
        return f"no shift in {counts}"
    when = datetime.fromtimestamp(alarm, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return f"{'SHIFTED' if scanner.shifted else 'alert only'} since {when}, after {counts}"
