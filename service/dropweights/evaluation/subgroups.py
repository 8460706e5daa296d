"""The certified limits and the main figures within subgroups, such as each sex or site."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dropweights.evaluation.bounds import Check, adjusted, check_among
from dropweights.evaluation.diagnostics import Rates, rates
from dropweights.evaluation.intervals import Estimate, share
from dropweights.evaluation.levels import Levels
from dropweights.evaluation.scoring import Scored
from dropweights.uncertainty.measures import Flags


@dataclass(frozen=True)
class Subgroup:
    """The images whose `column` has one `level`. `right` counts referred answers too."""

    column: str
    level: str
    images: int
    groups: int
    accepted: Estimate
    right: Estimate
    diagnostics: dict[str, Rates]
    checks: list[Check]


def split_by(scored: Scored, columns: Mapping[str, Levels]) -> list[Subgroup]:
    """The checks of all subgroups of all columns are adjusted as one family."""
    found = []
    for column, levels in columns.items():
        each = np.array([levels.of[example.source] for example in scored.examples])
        members = ((level, each == level) for level in levels.names)
        found += [_of_level(scored, column, level, rows) for level, rows in members if rows.any()]
    family = iter(adjusted([check for subgroup in found for check in subgroup.checks]))
    return [replace(it, checks=[next(family) for _ in it.checks]) for it in found]


def _of_level(scored: Scored, column: str, level: str, rows: Flags) -> Subgroup:
    groups = scored.groups[rows]
    judged = rows & np.any([outcomes.known for outcomes in scored.outcomes], axis=0)
    return Subgroup(
        column,
        level,
        images=len(groups),
        groups=len(np.unique(groups)),
        accepted=share(scored.accepted[rows], groups),
        right=share(~scored.wrong[judged], scored.groups[judged]),
        diagnostics={
            name: rates(outcomes, name, scored.groups, rows)
            for outcomes in scored.outcomes
            for name in outcomes.probabilities
        },
        checks=list(check_among(scored, rows)),
    )
