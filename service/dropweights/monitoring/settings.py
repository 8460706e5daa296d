"""The settings of an engine's observers, which `serve` and `gateway` share."""

from pydantic import Field

from dropweights.engine.settings import EngineSettings


class ObservedSettings(EngineSettings):
    audit_log: str | None = Field(default=None, min_length=1)

    @property
    def audit_target(self) -> str | None:
        """Where the audit log goes, if anywhere. A subclass supplies its own default."""
        return self.audit_log
