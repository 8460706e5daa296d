"""`dropweights gateway` and `gateway-failures`. Defaults come from `gateway.settings`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli import connection, serve
from dropweights.cli.serve import flag, given_flags
from dropweights.errors import InputError, printable

_IN_PROCESS = {"repository", "pin", "device", "audit_log", "audit_key", "on_drift", "state_dir"}


def gateway(
    context: typer.Context,
    model: Annotated[str | None, flag("Name of the model that answers. Required.")] = None,
    spool: Annotated[
        Path | None, flag("Private folder that holds images and unsent results. Required.")
    ] = None,
    send: Annotated[
        str | None, flag("Send results by C-STORE, or by STOW-RS.", metavar="AE@HOST:PORT|URL")
    ] = None,
    output: Annotated[Path | None, flag("Leave results in this folder instead.")] = None,
    allow_demonstration: Annotated[
        bool | None,
        typer.Option("--allow-demonstration", help="Send the results of a demonstration release."),
    ] = None,
    settle: Annotated[
        float | None, flag("Seconds without a new image after which a series is whole.", "60")
    ] = None,
    keep_hours: Annotated[
        float | None, flag("Delete a series' images this many hours after delivery.", "72")
    ] = None,
    min_free_bytes: Annotated[
        int | None, flag("Refuse images while the spool's disk has less room than this.", "1 GiB")
    ] = None,
    host: serve.Host = None,
    port: Annotated[int | None, flag("DICOM port; 0 takes a free one.", "11112")] = None,
    metrics_port: Annotated[int | None, flag("Serve Prometheus metrics on this port.")] = None,
    ae_title: Annotated[str | None, flag("The gateway's own AE title.", "DROPWEIGHTS")] = None,
    calling_ae: Annotated[
        list[str] | None, flag("AE title that may send. Repeatable; required beyond loopback.")
    ] = None,
    tls_cert: Annotated[Path | None, flag("Certificate chain (PEM). Enables DICOM TLS.")] = None,
    tls_key: serve.TlsKey = None,
    tls_client_ca: serve.TlsClientCa = None,
    insecure: Annotated[
        bool | None,
        typer.Option("--insecure", help="Allow receiving or sending beyond loopback without TLS."),
    ] = None,
    send_ca: Annotated[
        Path | None, flag("CA certificate of the destination. Enables TLS for C-STORE.")
    ] = None,
    send_cert: Annotated[Path | None, flag("Certificate to present to the destination.")] = None,
    send_key: Annotated[Path | None, flag("Private key of --send-cert.")] = None,
    send_token_file: Annotated[
        Path | None, flag("File that holds a bearer token for STOW-RS.")
    ] = None,
    stall_timeout: Annotated[
        float | None, flag("Give up on a silent peer after this many seconds.", "60")
    ] = None,
    server: Annotated[
        str | None, flag("Ask this server instead of running the model.", metavar="HOST:PORT")
    ] = None,
    ca: connection.Ca = None,
    cert: connection.Cert = None,
    key: connection.Key = None,
    token_file: connection.TokenFile = None,
    repository: serve.Repository = None,
    pin: serve.Pin = None,
    device: serve.Device = None,
    audit_log: Annotated[
        str | None, flag("File that gets a line per decision; - is stdout.", "SPOOL/audit.jsonl")
    ] = None,
    audit_key: serve.AuditKey = None,
    on_drift: serve.OnDrift = None,
    state_dir: Annotated[
        Path | None, flag("Folder in which the tests for shift outlast a restart.", "SPOOL/state")
    ] = None,
) -> None:
    """Run a DICOM node that answers each series and sends the results to the PACS.

    Each flag is also a variable, such as DROPWEIGHTS_SPOOL.
    """
    import asyncio

    from dropweights.gateway.settings import GatewaySettings
    from dropweights.monitoring import logs
    from dropweights.validation import validating

    given = given_flags(context)
    if server and (misplaced := given.keys() & _IN_PROCESS):
        name = min(misplaced).replace("_", "-")
        raise InputError(f"--{name} does not apply with --server; set it where the server starts")
    with validating("a setting"):
        settings = GatewaySettings(**given)

    from dropweights.gateway import lifecycle

    def announce(listening: lifecycle.Listening) -> None:
        where = listening.metrics_address
        typer.echo(
            f"Receiving as {settings.ae_title} on {listening.address}"
            f"{f', with metrics on http://{where}/metrics' if where else ''}. "
            "Research software, not a medical device."
        )

    logs.log_as_json()
    asyncio.run(lifecycle.run(settings, announce))


def gateway_failures(
    spool: Annotated[
        Path, typer.Option(envvar="DROPWEIGHTS_SPOOL", help="The gateway's --spool folder.")
    ],
    keys: Annotated[
        list[str] | None, typer.Argument(help="Keys of failed series.", show_default="all")
    ] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Have the gateway try again.")] = False,
    discard: Annotated[
        bool, typer.Option("--discard", help="Delete their images and unsent results.")
    ] = False,
) -> None:
    """List the series that a gateway has failed on, or retry or discard them."""
    from dropweights.gateway.spool import Spool

    if discard and (retry or not keys):
        raise InputError("--discard needs the keys of the series to delete, and no --retry")
    opened = Spool(spool)
    failed = opened.listed("failed")
    if unknown := set(keys or ()) - failed:
        raise InputError(f"{min(unknown)} is not the key of a failed series")
    if not failed:
        typer.echo("No series has failed.")
    for (when, why), key in sorted((opened.failure(it), it) for it in set(keys or failed)):
        if discard:
            opened.discard(key)
        elif retry:
            opened.clear_failure(key)
        state = "discarded" if discard else "will be retried" if retry else why
        typer.echo(printable(f"{key}  {datetime.fromtimestamp(when):%Y-%m-%d %H:%M}  {state}"))
