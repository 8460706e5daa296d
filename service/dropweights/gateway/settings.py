"""Each setting is a flag of `dropweights gateway` and a `DROPWEIGHTS_*` variable."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, field_validator, model_validator
from pydantic_settings import NoDecode

from dropweights.credentials import is_loopback, read_tls, read_token
from dropweights.monitoring.settings import ObservedSettings

_PEER = re.compile(r"(.+)@(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")


def _title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return text.strip()


Title = Annotated[str, AfterValidator(_title)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Peer(NamedTuple):
    title: str
    host: str
    port: int


class GatewaySettings(ObservedSettings):
    """The engine's settings apply unless there is a `server`. docs/gateway.md describes them."""

    model: str = Field(min_length=1)
    spool: Path
    allow_demonstration: bool = False
    settle: float = Field(default=60, ge=0, le=86400)
    keep_hours: float = Field(default=72, ge=0, le=24 * 365)
    min_free_bytes: NonNegativeInt = 2**30

    host: str = Field(default="127.0.0.1", min_length=1)
    port: Port = 11112
    metrics_port: Port | None = None
    ae_title: Title = "DROPWEIGHTS"
    calling_ae: Annotated[tuple[Title, ...], NoDecode] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    insecure: bool = False

    send: str | None = None
    output: Path | None = None
    send_ca: Path | None = None
    send_cert: Path | None = None
    send_key: Path | None = None
    send_token_file: Path | None = None

    server: str | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    token_file: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _find_folder(cls, given: dict[str, Any]) -> dict[str, Any]:
        """As elsewhere, a model may be given by its folder, or by that of a release."""
        if "/" not in given.get("model", "") or given.get("server"):
            return given
        folder = Path(given["model"]).absolute()
        if folder.name.isdigit():
            given, folder = given | {"pin": f"{folder.parent.name}={folder.name}"}, folder.parent
        return given | {"model": folder.name, "repository": folder.parent}

    @field_validator("calling_ae", mode="before")
    @classmethod
    def _split_titles(cls, given: str | list[str]) -> list[str]:
        text = given if isinstance(given, str) else ",".join(given)
        return text.split(",") if text else []

    @model_validator(mode="after")
    def _check_listening(self) -> Self:
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        read_tls(self.tls_client_ca, self.tls_cert, self.tls_key)
        if not is_loopback(self.host):
            if not self.calling_ae:
                raise ValueError(
                    f"other machines may reach {self.host}, so name the AE titles that may send "
                    "with --calling-ae"
                )
            if not (self.tls_cert or self.insecure):
                raise ValueError(
                    f"other machines may reach {self.host}, so give --tls-cert and --tls-key, "
                    "or give --insecure if the network is secured by other means"
                )
        return self

    @model_validator(mode="after")
    def _check_sending(self) -> Self:
        if bool(self.send) == bool(self.output):
            raise ValueError("give either --send or --output, to say where the results go")
        read_tls(self.send_ca, self.send_cert, self.send_key)
        if self.send_token_file:
            read_token(self.send_token_file)
        url, peer = urlsplit(self.send or ""), self.peer
        web = (
            url.scheme in ("http", "https")
            and url.hostname
            and not (url.query or "@" in url.netloc)
        )
        if self.send and not (peer or web):
            raise ValueError(
                "give --send as AE@HOST:PORT, or as a DICOMweb URL without a password or a query"
            )
        encrypted = bool(self.send_ca if peer else url.scheme == "https")
        if (self.send_ca or self.send_cert) and not encrypted:
            raise ValueError(
                "--send-ca and --send-cert apply only to a destination with TLS: "
                "an https URL, or AE@HOST:PORT together with --send-ca"
            )
        if self.send_token_file and not web:
            raise ValueError("--send-token-file needs a URL for --send")
        host = peer.host if peer else url.hostname
        if host and not (encrypted or self.insecure or is_loopback(host)):
            raise ValueError(
                f"results would reach {host} unencrypted, so give --send-ca or an https URL, "
                "or give --insecure if the network is secured by other means"
            )
        if self.output and self.output.resolve().is_relative_to(self.spool.resolve()):
            raise ValueError("give --output a folder outside the spool")
        return self

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if not self.server and (self.ca or self.cert or self.key or self.token_file):
            raise ValueError("--ca, --cert, --key and --token-file need --server")
        return self

    @property
    def only_model(self) -> str:
        return self.model

    @property
    def audit_target(self) -> str:
        return self.audit_log or str(self.spool / "audit.jsonl")

    @property
    def state_folder(self) -> Path:
        return self.state_dir or self.spool / "state"

    @property
    def peer(self) -> Peer | None:
        """The destination, if it is reached by C-STORE."""
        found = _PEER.fullmatch(self.send or "")
        if not found or "://" in found[1] or not 0 < int(found[4]) < 2**16:
            return None
        return Peer(_title(found[1]), found[2] or found[3], int(found[4]))

    def listening_tls(self) -> ssl.SSLContext | None:
        """From the files as they are now, so that a renewed certificate needs no restart."""
        files = self.tls_client_ca, self.tls_cert, self.tls_key
        return _context(ssl.PROTOCOL_TLS_SERVER, *files) if self.tls_cert else None

    def sending_tls(self) -> ssl.SSLContext | None:
        files = self.send_ca, self.send_cert, self.send_key
        return _context(ssl.PROTOCOL_TLS_CLIENT, *files) if self.send_ca else None


def _context(side: int, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if ca:
        context.load_verify_locations(ca)
        context.verify_mode = ssl.CERT_REQUIRED
    if cert:
        context.load_cert_chain(cert, key, password="")
    return context
