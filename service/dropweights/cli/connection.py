"""The options of every command that calls a server, and the connection that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dropweights.client import Client

Ca = Annotated[Path | None, typer.Option(help="CA certificate of the server, as PEM. Enables TLS.")]
Cert = Annotated[Path | None, typer.Option(help="Your client certificate for mutual TLS, as PEM.")]
Key = Annotated[Path | None, typer.Option(help="The private key of --cert, as PEM.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file that holds your bearer token.")]


def connect(
    server: str,
    ca: Path | None = None,
    cert: Path | None = None,
    key: Path | None = None,
    token_file: Path | None = None,
    **options: Any,
) -> "Client":
    """`options` are `Client`'s `timeout` and `retries`. For raw calls, use the client's `link`."""
    from dropweights.client import Client
    from dropweights.credentials import read_token

    token = read_token(token_file) if token_file else None
    return Client(server, ca=ca, cert=cert, key=key, token=token, **options)
