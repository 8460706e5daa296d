"""`dropweights serve`. Defaults and `DROPWEIGHTS_*` variables come from `server.settings`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _flag(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default)


def serve(
    context: typer.Context,
    repository: Annotated[Path | None, _flag("A folder of releases.", "the bundled ones")] = None,
    pin: Annotated[
        list[str] | None, _flag("NAME=VERSION to answer by default; repeatable.", "the newest")
    ] = None,
    host: Annotated[str | None, _flag("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _flag("The gRPC port; 0 takes a free one.", "50051")] = None,
    metrics_port: Annotated[int | None, _flag("The Prometheus port.", "9464")] = None,
    probe_port: Annotated[int | None, _flag("A plaintext port for health alone.", "none")] = None,
    tls_cert: Annotated[Path | None, _flag("The server's certificate chain.", "none")] = None,
    tls_key: Annotated[Path | None, _flag("Its private key.", "none")] = None,
    tls_client_ca: Annotated[Path | None, _flag("Require certificates it signed.", "none")] = None,
    token_file: Annotated[Path | None, _flag("Require one of its bearer tokens.", "none")] = None,
    insecure: Annotated[
        bool | None,
        typer.Option("--insecure", help="Listen off loopback without TLS or authentication."),
    ] = None,
    audit_log: Annotated[
        str | None, _flag("A file for a line per decision; - is stdout.", "- if off loopback")
    ] = None,
    device: Annotated[str | None, _flag("Where models run: cpu, cuda or cuda:N.", "cpu")] = None,
    triton: Annotated[str | None, _flag("HOST:PORT of a Triton that runs them.", "none")] = None,
    triton_timeout: Annotated[float | None, _flag("The most seconds to wait for it.", "30")] = None,
    triton_ca: Annotated[Path | None, _flag("Its authority; turns TLS to it on.", "none")] = None,
    triton_cert: Annotated[Path | None, _flag("The certificate to show it.", "none")] = None,
    triton_key: Annotated[Path | None, _flag("That certificate's key.", "none")] = None,
    drain_delay: Annotated[float | None, _flag("Seconds to serve on after SIGTERM.", "0")] = None,
    grace: Annotated[float | None, _flag("Seconds then left to finish calls.", "20")] = None,
    max_connection_age: Annotated[
        float | None, _flag("Seconds until a caller is asked to reconnect; 0 is never.", "300")
    ] = None,
    max_batch: Annotated[int | None, _flag("Images per batch; 1 turns it off.", "16")] = None,
    max_pending: Annotated[int | None, _flag("Waiting images before refusing.", "1024")] = None,
    max_pending_bytes: Annotated[int | None, _flag("Their bytes, likewise.", "512 MiB")] = None,
    max_bytes: Annotated[int | None, _flag("The largest file.", "64 MiB")] = None,
    max_pixels: Annotated[int | None, _flag("The largest frame.", "64 million")] = None,
    max_answer_bytes: Annotated[int | None, _flag("The largest mask and maps.", "256 MiB")] = None,
) -> None:
    """Serve releases over gRPC. Each flag is also a variable, such as DROPWEIGHTS_PORT."""
    import uvloop

    from dropweights.monitoring import logs
    from dropweights.server import lifecycle
    from dropweights.server.settings import Settings
    from dropweights.validation import validating

    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    with validating("a setting"):
        settings = Settings(**given)

    def announce(listening: lifecycle.Listening) -> None:
        typer.echo(
            f"Serving {', '.join(listening.models)} on {listening.address}, with metrics on "
            f"http://{listening.metrics_address}/metrics. Research software, not a medical device."
        )

    logs.log_as_json()
    uvloop.run(lifecycle.serve(settings, announce))
