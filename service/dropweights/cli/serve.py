"""`dropweights serve`. Defaults and `DROPWEIGHTS_*` variables come from `server.settings`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(text: str, default: str | bool = False, metavar: str | None = None) -> Any:
    """An option that only shows its default, so that the setting's variable can still apply."""
    return typer.Option(help=text, show_default=default, metavar=metavar)


def given_flags(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if value not in (None, (), [])}


# The gateway has these too.
Repository = Annotated[Path | None, flag("Folder of NAME/VERSION releases.", "the bundled ones")]
Pin = Annotated[
    list[str] | None,
    flag("Default version of a model. Repeatable.", "the live one", "NAME=VERSION"),
]
Host = Annotated[str | None, flag("Address to listen on.", "127.0.0.1")]
Device = Annotated[str | None, flag("Where models run: cpu, cuda or cuda:N.", "cpu")]
TlsKey = Annotated[Path | None, flag("Private key of --tls-cert (PEM).")]
TlsClientCa = Annotated[Path | None, flag("Require client certificates signed by this CA (PEM).")]
AuditKey = Annotated[Path | None, flag("File with the key that hashes ids in the audit log.")]
OnDrift = Annotated[str | None, flag("On a scanner's population shift: refer or alert.", "refer")]


def serve(
    context: typer.Context,
    repository: Repository = None,
    pin: Pin = None,
    host: Host = None,
    port: Annotated[int | None, flag("Port of the gRPC API; 0 takes a free one.", "50051")] = None,
    http_port: Annotated[int | None, flag("Also serve HTTP and JSON on this port.")] = None,
    metrics_port: Annotated[int | None, flag("Port of the Prometheus metrics.", "9464")] = None,
    probe_port: Annotated[int | None, flag("Plaintext port for health checks alone.")] = None,
    tls_cert: Annotated[Path | None, flag("Server certificate chain (PEM). Enables TLS.")] = None,
    tls_key: TlsKey = None,
    tls_client_ca: TlsClientCa = None,
    token_file: Annotated[
        Path | None, flag("Require one of the bearer tokens in this file.")
    ] = None,
    insecure: Annotated[
        bool | None, typer.Option("--insecure", help="Allow a --host beyond loopback without TLS.")
    ] = None,
    audit_log: Annotated[
        str | None, flag("File that gets a line per decision; - is stdout.", "- beyond loopback")
    ] = None,
    audit_key: AuditKey = None,
    on_drift: OnDrift = None,
    state_dir: Annotated[
        Path | None, flag("Folder in which the tests for shift outlast a restart.")
    ] = None,
    device: Device = None,
    triton: Annotated[
        str | None, flag("Run the models on Triton at HOST:PORT[,HOST:PORT...].")
    ] = None,
    triton_timeout: Annotated[
        float | None, flag("Seconds to wait for an answer from Triton.", "30")
    ] = None,
    triton_ca: Annotated[
        Path | None, flag("CA certificate of the Triton server. Enables TLS to Triton.")
    ] = None,
    triton_cert: Annotated[Path | None, flag("Client certificate to present to Triton.")] = None,
    triton_key: Annotated[Path | None, flag("Private key of --triton-cert.")] = None,
    drain_delay: Annotated[
        float | None, flag("Seconds to keep accepting calls after SIGTERM.", "0")
    ] = None,
    grace: Annotated[
        float | None, flag("Seconds that calls get to finish after --drain-delay.", "20")
    ] = None,
    max_connection_age: Annotated[
        float | None, flag("Ask clients to reconnect after this many seconds; 0 is never.", "300")
    ] = None,
    stall_timeout: Annotated[
        float | None,
        flag("Give up on a stalled upload, reader or batch after this many seconds.", "60"),
    ] = None,
    max_batch: Annotated[
        int | None, flag("Most images in one batch; 1 disables batching.", "16")
    ] = None,
    max_pending: Annotated[
        int | None, flag("Refuse new requests while this many images are waiting.", "1024")
    ] = None,
    max_pending_bytes: Annotated[
        int | None,
        flag("Refuse new requests while waiting images exceed this many bytes.", "512 MiB"),
    ] = None,
    max_bytes: Annotated[
        int | None, flag("Refuse image files of more bytes than this.", "64 MiB")
    ] = None,
    max_pixels: Annotated[
        int | None, flag("Refuse frames of more pixels than this.", "64 million")
    ] = None,
    max_answer_bytes: Annotated[
        int | None,
        flag("Refuse requests whose mask and maps would exceed this many bytes.", "256 MiB"),
    ] = None,
    max_series_bytes: Annotated[
        int | None, flag("Refuse series of more bytes than this.", "1 GiB")
    ] = None,
    max_voxels: Annotated[
        int | None, flag("Refuse series of more voxels than this.", "512 × 512 × 1,024")
    ] = None,
    max_slices: Annotated[
        int | None, flag("Refuse series of more slices than this.", "4096")
    ] = None,
) -> None:
    """Serve releases over gRPC and HTTP. Each flag is also a variable, such as DROPWEIGHTS_PORT."""
    import uvloop

    from dropweights.monitoring import logs
    from dropweights.server import lifecycle
    from dropweights.server.settings import Settings
    from dropweights.validation import validating

    with validating("a setting"):
        settings = Settings(**given_flags(context))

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
