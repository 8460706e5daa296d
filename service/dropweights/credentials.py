"""Certificates and tokens as files hold them, for servers and clients alike.

No message here quotes a file's content.
"""

import re
import socket
import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from os import PathLike
from pathlib import Path

import grpc

from dropweights.errors import InputError

File = str | PathLike[str]

TOKEN = re.compile(r"[!-~]+")
"""What a header can carry: printable ASCII without spaces."""


@dataclass(frozen=True)
class Tls:
    """PEM contents: the CA certificates to trust, and one's own chain and key."""

    ca: bytes | None
    cert: bytes | None
    key: bytes | None = field(repr=False)

    def for_channel(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.ca, self.key, self.cert)


def read_tls(ca: File | None, cert: File | None, key: File | None) -> Tls:
    """Check the files too, since gRPC would only fail each handshake without saying why."""
    if bool(cert) != bool(key):
        raise InputError("a certificate and its key go together; give both or neither")
    tls = Tls(*(read_file(path) if path else None for path in (ca, cert, key)))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError:
        raise InputError(f"{ca} holds no certificate; give a CA certificate as PEM") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError:
        raise InputError(
            f"{cert} and {key} are not a certificate and its key; give both as PEM, "
            "the key without a passphrase"
        ) from None
    return tls


def read_file(path: File) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_tokens(path: File) -> dict[str, str]:
    """Each token's holder, from lines of `TOKEN` or `NAME:TOKEN`. `#` starts a comment line."""
    holders = {}
    for number, line in enumerate(read_file(path).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, token = line.split(":", 1) if ":" in line else ("", line)
        if not TOKEN.fullmatch(token.strip()):
            raise InputError(
                f"line {number} of {path} is not TOKEN or NAME:TOKEN; "
                "a token is ASCII without spaces"
            )
        holders[token.strip()] = name.strip() or f"line {number}"
    if not holders:
        raise InputError(f"{path} holds no token; write each token on a line of its own")
    return holders


def read_token(path: File) -> str:
    """A caller's own token."""
    token, *others = read_tokens(path)
    if others:
        raise InputError(f"{path} holds several tokens; give a file that holds only your own")
    return token


def is_loopback(host: str) -> bool:
    """Of names, only `localhost` can count: any other may resolve elsewhere a moment later."""
    try:
        if host.lower() == "localhost":
            return all(ip_address(it[4][0]).is_loopback for it in socket.getaddrinfo(host, None))
        return ip_address(host.strip("[]")).is_loopback
    except (ValueError, OSError):
        return False
