"""One-line errors for settings that cannot be read, or that pydantic refuses."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dropweights.errors import DropweightsError, InputError


@contextmanager
def validating(subject: str, kind: type[DropweightsError] = InputError) -> Iterator[None]:
    """Turn a `ValidationError` into a `kind` that names `subject` and each faulty key."""
    try:
        yield
    except ValidationError as error:
        faults = "; ".join(map(_described, error.errors()))
        raise kind(f"{subject} is not valid: {faults}") from None


def _described(fault: ErrorDetails) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc']))}: {message}" if fault["loc"] else message


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
