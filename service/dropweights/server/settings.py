"""The server's settings. Each is a flag of `dropweights serve` and a `DROPWEIGHTS_*` variable."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from dropweights.credentials import is_loopback
from dropweights.monitoring.audit import STDOUT
from dropweights.monitoring.settings import ObservedSettings

ENVELOPE_BYTES = 2**20
"""Room in a message beside the largest image."""

Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=86400)]


class Settings(ObservedSettings):
    """The engine's settings, and the transport's. A port of 0 takes any free one."""

    host: str = Field(default="127.0.0.1", min_length=1)
    port: Port = 50051
    metrics_port: Port = 9464
    http_port: Port | None = None
    probe_port: Port | None = None

    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    token_file: Path | None = None
    insecure: bool = False

    drain_delay: Seconds = 0
    grace: Seconds = 20
    max_connection_age: Seconds = 300

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("give both --tls-cert and --tls-key, or neither")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        guarded = self.tls_cert and (self.tls_client_ca or self.token_file)
        if not (guarded or self.insecure or is_loopback(self.host)):
            raise ValueError(
                f"other machines may reach {self.host}, so give --tls-cert and --tls-key with "
                "--tls-client-ca or --token-file, or give --insecure if a proxy secures the port"
            )
        return self

    @property
    def max_message_bytes(self) -> int:
        return self.max_bytes + ENVELOPE_BYTES

    @property
    def audit_target(self) -> str | None:
        """A server that others can reach always keeps a record, unless told where else."""
        return self.audit_log or (None if is_loopback(self.host) else STDOUT)
