"""The options of every command that certifies, and the target that they describe."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dropweights.errors import InputError

if TYPE_CHECKING:
    from dropweights.release.manifest import Target


def _option(text: str, default: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=f"as before, or {default}")


Alpha = Annotated[float | None, _option("The error rate allowed among accepted cases.", "0.05")]
Confidence = Annotated[float | None, _option("The confidence in every limit, 1 − δ.", "0.95")]
MissCap = Annotated[
    list[str] | None,
    _option(
        "Limit the share of a class that is accepted and missed. CLASS=none waives that class's "
        "cap, and a bare none restores the default for every class. Repeatable.",
        "0.25",
        "CLASS=SHARE",
    ),
]
Sensitivity = Annotated[
    list[str] | None,
    _option(
        "Screen for a class: give its label to this share of its cases.", "none", "CLASS=SHARE"
    ),
]
Prevalence = Annotated[
    list[str] | None,
    _option("A class's share of your patients, if the data was enriched.", "none", "CLASS=SHARE"),
]
SetLevel = Annotated[
    float | None,
    _option("The share of cases whose prediction set or volume interval holds the truth.", "0.9"),
]
MaxCoverage = Annotated[
    float | None, _option("Accept at most this share of cases, however few are wrong.", "0.99")
]
Measure = Annotated[
    str | None, _option("The uncertainty measure that the threshold applies to.", "entropy")
]
Cost = Annotated[
    list[str] | None,
    _option("Multiply a class's probability by this when choosing the label.", "1", "CLASS=WEIGHT"),
]
Eligibility = Annotated[
    Path | None,
    _option("A TOML file of rules for which scans are eligible.", "the default rules", "FILE"),
]
Independent = Annotated[
    bool,
    typer.Option("--independent", help="State that each ungrouped image is a different patient."),
]
SetName = Annotated[str, typer.Option(help="A name for this data. Every answer will state it.")]


def read_target(given: Mapping[str, Any], classes: Sequence[str], kept: "Target") -> "Target":
    """Change `kept` by a command's `context.params`, whose names are those of the options above."""
    from dropweights.release.manifest import Target
    from dropweights.validation import validating

    def by_class(name: str, base: Mapping[str, object]) -> dict[str, object] | None:
        return _by_class(given.get(name), classes, _flag(name), base)

    confidence = given.get("confidence")
    if confidence is not None and not 0.5 <= confidence < 1:
        raise InputError("--confidence must be at least 0.5 and below 1, such as 0.95")
    changes = {name: given.get(name) for name in ("alpha", "measure", "set_level", "max_coverage")}
    changes |= {
        "delta": confidence and round(1 - confidence, 12),
        "miss_caps": by_class("miss_cap", kept.miss_caps),
        "sensitivity": by_class("sensitivity", {}),
        "prevalence": by_class("prevalence", {}),
        "costs": by_class("cost", {}),
    }
    for name in ("alpha", "set_level", "max_coverage"):
        _check_share(given.get(name), _flag(name))
    for name in ("sensitivity", "prevalence", "miss_caps"):
        for of, value in (changes[name] or {}).items():
            if name != "miss_caps" or str(value).strip().lower() != "none":
                _check_share(value, f"{_flag(name.removesuffix('s'))} for {of}")
    with validating("the target"):
        return Target.model_validate(
            kept.model_dump() | {key: value for key, value in changes.items() if value is not None}
        )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_share(value: str | float | None, option: str) -> None:
    with suppress(ValueError):
        if value is None or 0 < float(value) < 1:
            return
    raise InputError(f"{option} must be above 0 and below 1, such as 0.25 for 25%; it is {value}")


def read_eligibility(file: Path | None) -> dict[str, Any]:
    """The file's settings, with or without a recipe's `[eligibility]` above them."""
    from dropweights.validation import read_toml

    settings = read_toml(file) if file else {}
    table = settings.get("eligibility")
    return table if isinstance(table, dict) else settings


def read_notes(file: Path | None) -> str:
    """Markdown for the model card."""
    try:
        return file.read_text(encoding="utf-8-sig") if file else ""
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it with the encoding UTF-8") from None


def _by_class(
    pairs: Sequence[str] | None, classes: Sequence[str], option: str, kept: Mapping[str, object]
) -> dict[str, object] | None:
    """Add `CLASS=VALUE` pairs, in any letter case, to the `kept` ones. `none` clears those."""
    from dropweights.datasets.names import class_named

    if not pairs:
        return None
    given = [pair for pair in pairs if pair.strip().lower() != "none"]
    values = dict(kept) if len(given) == len(pairs) else {}
    for pair in given:
        name, equals, value = pair.rpartition("=")
        if not equals:
            raise InputError(f"{option}: {pair!r} is not CLASS=NUMBER, such as {classes[0]}=0.05")
        values[class_named(name, classes, option)] = value
    return values
