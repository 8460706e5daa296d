"""The part of an evaluation that all tasks share: what was scored, and what was decided."""

from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any, get_args

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.datasets.names import fold
from dropweights.datasets.splits import UNGROUPED
from dropweights.errors import InputError
from dropweights.evaluation import metrics
from dropweights.evaluation.bounds import check_certificate
from dropweights.evaluation.diagnostics import diagnose
from dropweights.evaluation.intervals import share, shares
from dropweights.evaluation.misses import count_misses
from dropweights.evaluation.results import Bin, Failure
from dropweights.evaluation.scoring import Scored
from dropweights.evaluation.shift import find_shifts
from dropweights.prediction import Reason
from dropweights.segmentation.output_folder import encodable
from dropweights.uncertainty.measures import Floats, Indices

SCATTER_POINTS = 2000
MISTAKES = 20

Columns = dict[str, Sequence[str | float | None]]
"""By heading, a cell for each scored image."""


def overview(scored: Scored, root: Path, labels: Iterable[str] = ()) -> dict[str, Any]:
    """The fields of `Evaluation`, but for `reliability` and `settling`.

    Files are named from `root`. `labels` holds each true label once for every image that has it.
    """
    manifest, groups, reasons = scored.manifest, scored.groups, get_args(Reason)
    given = np.array([[reason in its for reason in reasons] for its in scored.decisions.reasons])
    checks, known = check_certificate(scored), set(map(fold, manifest.classes))
    return {
        "task": manifest.task.kind,
        "model": manifest.name,
        "version": manifest.version,
        "release": scored.release,
        "demonstration": manifest.demonstration,
        "notes": manifest.notes,
        "classes": manifest.classes,
        "split": scored.examples[0].split,
        "images": len(groups),
        "groups": len(set(groups)),
        "ungrouped": sum((it.group or UNGROUPED).startswith(UNGROUPED) for it in scored.examples),
        "seen": int(scored.seen.sum()),
        "unreadable": [_failure(example, why, root) for example, why in scored.observed.failures],
        "unknown_labels": {
            encodable(label): count
            for label, count in Counter(sorted(labels)).most_common()
            if fold(label) not in known
        },
        "accepted": share(scored.accepted, groups),
        "referred_by_reason": dict(zip(reasons, shares(given, groups), strict=True)),
        "certificate": manifest.certificate,
        "certificate_summary": manifest.summary(),
        "checks": checks,
        "bound": next((check for check in checks if check.of is None), None),
        "miss_caps": {check.of: check for check in checks if check.kind == "miss"},
        "misses": count_misses(scored),
        "diagnostics": diagnose(scored),
        "shifts": list(find_shifts(scored)),
        "subgroups": [],
        "comparison": None,
    }


def reliability(p: Floats, truth: Indices, groups: Indices) -> list[Bin]:
    """`p` is [answers, classes]. Empty bins are left out."""
    bins, top, right = metrics.confidence_bins(p), p.max(axis=1), p.argmax(axis=1) == truth
    members = (bins == index for index in np.unique(bins))
    return [Bin(float(top[rows].mean()), share(right[rows], groups[rows])) for rows in members]


def no_valid_score() -> InputError:
    return InputError("the model gave no valid score for any image; export it again")


def _failure(example: Example, why: str, root: Path) -> Failure:
    for path in filter(None, (example.mask, example.path)):
        why = why.replace(str(path), relative(path, root))
    frame = "" if example.frame is None else f"frame {example.frame}: "
    return Failure(relative(example.path, root), frame + encodable(why))


def case_name(example: Example, root: Path) -> str:
    frame = "" if example.frame is None else f", frame {example.frame}"
    return relative(example.path, root) + frame


def relative(path: Path, root: Path) -> str:
    """The folders above the data set can name people, so a file outside it keeps only its name."""
    path, root = (Path(normpath(it.absolute())) for it in (path, root))
    return encodable(path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)
