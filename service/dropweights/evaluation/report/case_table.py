"""A CSV table with a row per image, which is safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dropweights.errors import printable
from dropweights.evaluation.levels import Levels
from dropweights.evaluation.overview import Columns, relative
from dropweights.evaluation.results import Failure
from dropweights.evaluation.scoring import Scored

START = "\ufefffile,group_number,decision,"
"""How every such table starts. Without the byte order mark, Excel misreads UTF-8."""

# Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+\-@])')


def case_table(
    scored: Scored,
    own: Columns,
    root: Path,
    by: Mapping[str, Levels],
    unreadable: Sequence[Failure],
) -> str:
    """`own` are the task's columns. Groups are numbered, since their names may be patient ids."""
    decisions, examples = scored.decisions, scored.examples
    frames = [it.frame for it in examples]
    known = np.any([outcomes.known for outcomes in scored.outcomes], axis=0)
    columns: Columns = {
        "file": [relative(it.path, root) for it in examples],
        **({"frame": frames} if set(frames) != {None} else {}),
        "group_number": (scored.groups + 1).tolist(),
        "decision": np.where(scored.accepted, "accept", "refer").tolist(),
        "right": [not it if ok else None for it, ok in zip(scored.wrong, known, strict=True)],
        **own,
        "reasons": ["|".join(reasons) for reasons in decisions.reasons],
        "failed_rule": decisions.failed_rules,
        "score": decisions.assessment.scores.max(axis=1).tolist(),
        "novelty": decisions.novelty.tolist(),
        "seen": scored.seen.tolist(),
        **{f"by_{name}": [levels.of[it.source] for it in examples] for name, levels in by.items()},
        "error": [None] * len(examples),
    }
    failed = [(it.file, *[None] * (len(columns) - 2), it.error) for it in unreadable]
    rows = [tuple(columns), *zip(*columns.values(), strict=True), *failed]
    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
    return START[0] + text.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    """Text that could be taken for a formula gets an apostrophe before it."""
    match value:
        case str():
            return _FORMULA.sub(r"\1'", printable(value))
        case bool():
            return int(value)
        case float() if not math.isfinite(value):
            return None
    return value
