"""`dropweights serve`. Defaults and `DROPWEIGHTS_*` variables come from `server.settings`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _flag(text: str, default: str | bool = False) -> Any:
    return typer.Option(help=text, show_default=default)


def serve(
    context: typer.Context,
    repository: Annotated[
        Path | None, _flag("Folder of releases, as NAME/VERSION.", "the bundled ones")
    ] = None,
    pin: Annotated[
        list[str] | None,
        _flag("Default version of a model, as NAME=VERSION. Repeatable.", "the live one"),
    ] = None,
    host: Annotated[str | None, _flag("Address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _flag("Port of the gRPC API; 0 takes a free one.", "50051")] = None,
    http_port: Annotated[int | None, _flag("Also serve HTTP and JSON on this port.")] = None,
    metrics_port: Annotated[int | None, _flag("Port of the Prometheus metrics.", "9464")] = None,
    probe_port: Annotated[int | None, _flag("Plaintext port for health checks alone.")] = None,
    tls_cert: Annotated[Path | None, _flag("Server certificate chain (PEM). Enables TLS.")] = None,
    tls_key: Annotated[Path | None, _flag("Private key of the server certificate (PEM).")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("Require client certificates signed by this CA (PEM).")
    ] = None,
    token_file: Annotated[
        Path | None, _flag("Require one of the bearer tokens in this file.")
    ] = None,
    insecure: Annotated[
        bool | None, typer.Option("--insecure", help="Allow a --host beyond loopback without TLS.")
    ] = None,
    audit_log: Annotated[
        str | None, _flag("File that gets a line per decision; - is stdout.", "- beyond loopback")
    ] = None,
    audit_key: Annotated[
        Path | None, _flag("File with the key that hashes patient ids and UIDs in the audit log.")
    ] = None,
    on_drift: Annotated[
        str | None, _flag("When a scanner's population shifts: refer, or only alert.", "refer")
    ] = None,
    state_dir: Annotated[
        Path | None, _flag("Folder in which the tests for shift outlast a restart.")
    ] = None,
    device: Annotated[
        str | None, _flag("Where the models run: cpu, cuda or cuda:N.", "cpu")
    ] = None,
    triton: Annotated[
        str | None, _flag("Run the models on Triton at HOST:PORT[,HOST:PORT...].")
    ] = None,
    triton_timeout: Annotated[
        float | None, _flag("Seconds to wait for an answer from Triton.", "30")
    ] = None,
    triton_ca: Annotated[
        Path | None, _flag("CA certificate of the Triton server. Enables TLS to Triton.")
    ] = None,
    triton_cert: Annotated[Path | None, _flag("Client certificate to present to Triton.")] = None,
    triton_key: Annotated[Path | None, _flag("Private key of --triton-cert.")] = None,
    drain_delay: Annotated[
        float | None, _flag("Seconds to keep accepting calls after SIGTERM.", "0")
    ] = None,
    grace: Annotated[
        float | None, _flag("Seconds that calls get to finish after --drain-delay.", "20")
    ] = None,
    max_connection_age: Annotated[
        float | None, _flag("Ask clients to reconnect after this many seconds; 0 is never.", "300")
    ] = None,
    stall_timeout: Annotated[
        float | None,
        _flag("Give up on a stalled upload, reader or batch after this many seconds.", "60"),
    ] = None,
    max_batch: Annotated[
        int | None, _flag("Most images in one batch; 1 disables batching.", "16")
    ] = None,
    max_pending: Annotated[
        int | None, _flag("Refuse new requests while this many images are waiting.", "1024")
    ] = None,
    max_pending_bytes: Annotated[
        int | None,
        _flag("Refuse new requests while waiting images exceed this many bytes.", "512 MiB"),
    ] = None,
    max_bytes: Annotated[
        int | None, _flag("Refuse image files of more bytes than this.", "64 MiB")
    ] = None,
    max_pixels: Annotated[
        int | None, _flag("Refuse frames of more pixels than this.", "64 million")
    ] = None,
    max_answer_bytes: Annotated[
        int | None,
        _flag("Refuse requests whose mask and maps would exceed this many bytes.", "256 MiB"),
    ] = None,
    max_series_bytes: Annotated[
        int | None, _flag("Refuse series of more bytes than this.", "1 GiB")
    ] = None,
    max_voxels: Annotated[
        int | None, _flag("Refuse series of more voxels than this.", "512 × 512 × 1,024")
    ] = None,
    max_slices: Annotated[
        int | None, _flag("Refuse series of more slices than this.", "4096")
    ] = None,
) -> None:
    """Serve releases over gRPC and HTTP. Each flag is also a variable, such as DROPWEIGHTS_PORT."""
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
        if listening.http_address:
            scheme = "https" if settings.tls_cert else "http"
            typer.echo(f"The HTTP API is described at {scheme}://{listening.http_address}/")

    logs.log_as_json()
    uvloop.run(lifecycle.serve(settings, announce))
