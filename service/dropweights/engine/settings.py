"""What an engine serves, where its models run, and how much it holds at once."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dropweights.limits import DEFAULT_LIMITS, Limits


class EngineSettings(BaseSettings):
    """Each is also a `DROPWEIGHTS_*` variable. docs/server.md describes them."""

    model_config = SettingsConfigDict(env_prefix="DROPWEIGHTS_", env_ignore_empty=True, frozen=True)

    repository: Path | None = None
    pin: Annotated[tuple[tuple[str, PositiveInt], ...], NoDecode] = ()

    device: str = "cpu"
    triton: str = ""
    triton_timeout: float = Field(default=30, gt=0, le=3600)
    triton_ca: Path | None = None
    triton_cert: Path | None = None
    triton_key: Path | None = None

    stall_timeout: float = Field(default=60, gt=0, le=86400)
    max_batch: PositiveInt = 16
    max_pending: PositiveInt = 1024
    max_pending_bytes: PositiveInt = 512 * 2**20
    max_bytes: int = Field(default=DEFAULT_LIMITS.max_bytes, ge=1, le=2**30)
    max_pixels: PositiveInt = DEFAULT_LIMITS.max_pixels
    max_answer_bytes: int = Field(default=DEFAULT_LIMITS.max_answer_bytes, ge=1, le=2**30)
    max_series_bytes: PositiveInt = DEFAULT_LIMITS.max_series_bytes
    max_voxels: PositiveInt = DEFAULT_LIMITS.max_voxels
    max_slices: PositiveInt = DEFAULT_LIMITS.max_slices

    @field_validator("pin", mode="before")
    @classmethod
    def _split_pins(cls, given: str | list[str]) -> list[tuple[str, ...]]:
        text = given if isinstance(given, str) else ",".join(given)
        pins = [tuple(map(str.strip, it.split("="))) for it in text.split(",") if it.strip()]
        if any(len(pin) != 2 for pin in pins) or len({pin[0] for pin in pins}) < len(pins):
            raise ValueError("give --pin as NAME=VERSION, at most once for each model")
        return pins

    @model_validator(mode="after")
    def _check_triton(self) -> Self:
        for address in self.triton.split(",") if self.triton else ():
            found = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", address)
            if not (found and 0 < int(found[1]) < 2**16):
                raise ValueError(
                    "give --triton as HOST:PORT of Triton's gRPC port, such as 127.0.0.1:8001, "
                    "or as several of them with commas between"
                )
        if self.triton and self.device != "cpu":
            raise ValueError("--device does not apply with --triton, which chooses its own GPUs")
        if bool(self.triton_cert) != bool(self.triton_key):
            raise ValueError("give both --triton-cert and --triton-key, or neither")
        if (self.triton_ca or self.triton_cert) and not self.triton:
            raise ValueError("--triton-ca and --triton-cert need --triton")
        return self

    @property
    def only_model(self) -> str | None:
        """The one model to load, where the repository's others are of no use."""
        return None

    @property
    def limits(self) -> Limits:
        return Limits(**{it.name: getattr(self, it.name) for it in fields(Limits)})
