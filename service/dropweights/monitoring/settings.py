"""The settings of an engine's observers, which `serve` and `gateway` share."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from dropweights.engine.settings import EngineSettings

OnDrift = Literal["refer", "alert"]


class ObservedSettings(EngineSettings):
    audit_log: str | None = Field(default=None, min_length=1)
    audit_key: Path | None = None
    state_dir: Path | None = None
    on_drift: OnDrift = "refer"

    @property
    def audit_target(self) -> str | None:
        """Where the audit log goes, if anywhere. A subclass supplies its own default."""
        return self.audit_log

    @property
    def state_folder(self) -> Path | None:
        """Where the tests for shift are kept, if anywhere. A subclass supplies its own default."""
        return self.state_dir
