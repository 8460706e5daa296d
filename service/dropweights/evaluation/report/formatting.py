"""Figures as text, in the same way for the terminal and the page."""

import math

from dropweights.evaluation.intervals import Estimate

UNDEFINED = "–"


def percent(value: float) -> str:
    """To one decimal, but never rounded to none or all."""
    if 0 < value < 0.0005 or 0.9995 <= value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return UNDEFINED if math.isnan(value) else f"{value:.1%}"


def limit(value: float) -> str:
    """A share that somebody chose, with no more digits than it has."""
    return f"{100 * value:.4g}%"


def number(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:z.3f}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else number(value)


def points(difference: float) -> str:
    """A difference between shares, in percentage points."""
    return f"{100 * difference:+z.1f}".replace("-", "−")


def interval(estimate: Estimate) -> str:
    return f"{percent(estimate.low)} to {percent(estimate.high)}" if estimate.total else ""


def span(ends: tuple[float, float]) -> str:
    return "" if math.isnan(ends[0]) else f"{number(ends[0])} to {number(ends[1])}"


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
