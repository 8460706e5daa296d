"""`dropweights loadtest`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from dropweights.cli import connection, options
from dropweights.cli.messages import report_skip
from dropweights.cli.sources import image_files
from dropweights.errors import InputError

_CONCURRENCY = 8
_PLOT_ENDINGS = (".png", ".svg", ".pdf")


def _number(text: str, default: str | bool = True, least: float = 0.001, most: float = 1e6) -> Any:
    return typer.Option(help=text, show_default=default, min=least, max=most)


def loadtest(
    paths: options.Images,
    server: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT", help="The server to put under load. It must be your own."
        ),
    ],
    model: Annotated[str, typer.Option(help="The name of a model on that server.")],
    version: options.Version = None,
    frame: options.Frame = None,
    concurrency: Annotated[
        int | None,
        _number("Keep this many calls in flight (a closed loop).", str(_CONCURRENCY), 1, 4096),
    ] = None,
    rate: Annotated[
        float | None,
        _number("Send this many calls a second, answered or not (an open loop).", "none"),
    ] = None,
    duration: Annotated[float, _number("Send calls for this many seconds.", most=3600)] = 10,
    requests: Annotated[
        int | None, _number("Stop early after this many calls.", "none", 1, 10**8)
    ] = None,
    timeout: Annotated[float, _number("Each call's deadline, in seconds.", most=3600)] = 10,
    json: options.Json = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Plot latency and throughput in this PNG, SVG or PDF file."
        ),
    ] = None,
    ca: connection.Ca = None,
    cert: connection.Cert = None,
    key: connection.Key = None,
    token_file: connection.TokenFile = None,
) -> None:
    """Measure a server's latency and throughput. The exit status is 1 if no call was answered."""
    from pydantic_core import to_json

    from dropweights.loadtest.sending import closed_loop, open_loop
    from dropweights.loadtest.summary import summarise
    from dropweights.loadtest.workload import read_requests
    from dropweights.v1.wire import to_request

    if rate and concurrency:
        raise InputError("--rate and --concurrency are different kinds of test; give only one")
    if plot and not (plot.suffix.lower() in _PLOT_ENDINGS and plot.parent.is_dir()):
        raise InputError("--plot needs a .png, .svg or .pdf file in a folder that exists")
    template = to_request(model, version, frame)
    template.request_id = "loadtest"
    files = image_files(paths)
    if plot and plot.exists() and any(plot.samefile(file) for file in files):
        raise InputError(f"{plot} is among the images to send; give --plot another path")

    credentials = ca, cert, key, token_file
    with connection.connect(server, *credentials, timeout=timeout, retries=0) as client:
        workload = read_requests(client.link, template, files, report_skip)
        if rate:
            run = open_loop(client.link, workload, rate, duration, requests)
        else:
            concurrency = concurrency or _CONCURRENCY
            run = closed_loop(client.link, workload, concurrency, duration, requests)

    summary = summarise(run)
    asked = {"model": model, "images": len(workload), "concurrency": concurrency, "rate": rate}
    typer.echo(to_json(asked | asdict(summary)) if json else "\n".join(summary.lines()))
    if plot and run.calls:
        from dropweights.loadtest.plot import draw

        draw(run, plot)
    if not summary.throughput:
        raise typer.Exit(1)
