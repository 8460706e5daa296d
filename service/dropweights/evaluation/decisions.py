"""The part of an evaluation that both tasks share: what was scored, and what was decided."""

from pathlib import Path
from typing import Any, get_args

import numpy as np

from dropweights.datasets.examples import Example
from dropweights.datasets.splits import UNGROUPED
from dropweights.errors import InputError
from dropweights.evaluation.bounds import check_bound
from dropweights.evaluation.intervals import share, shares
from dropweights.evaluation.results import Failure
from dropweights.evaluation.scoring import Scored
from dropweights.prediction import Reason
from dropweights.release.manifest import Manifest

SCATTER_POINTS = 2000


def tally(manifest: Manifest, scored: Scored, root: Path) -> dict[str, Any]:
    """The fields of `Evaluation`, but for its curves. Files are named from `root`."""
    certificate, accepted, reasons = manifest.certificate, scored.accepted, get_args(Reason)
    groups, wrong = scored.observed.sample.cases.groups, scored.wrong
    cases = scored.observed.sample.cases.draw(scored.decisions.eligible)
    given = np.array([[reason in its for reason in reasons] for its in scored.decisions.reasons])
    return {
        "task": manifest.task.kind,
        "model": manifest.name,
        "version": manifest.version,
        "demonstration": manifest.demonstration,
        "notes": manifest.notes,
        "classes": manifest.classes,
        "split": scored.examples[0].split,
        "images": len(wrong),
        "groups": len(set(groups)),
        "ungrouped": sum((it.group or UNGROUPED).startswith(UNGROUPED) for it in scored.examples),
        "seen": int(scored.seen.sum()),
        "unreadable": [_failure(example, why, root) for example, why in scored.observed.failures],
        "accepted": share(accepted, groups),
        "referred_by_reason": dict(zip(reasons, shares(given, groups), strict=True)),
        "certificate": certificate,
        "bound": check_bound(certificate.target.alpha, accepted & wrong, accepted, groups, cases),
    }


def no_valid_score() -> InputError:
    return InputError("the model gave no valid score for any image; export it again")


def _failure(example: Example, why: str, root: Path) -> Failure:
    for path in filter(None, (example.mask, example.path)):
        why = why.replace(str(path), relative(path, root))
    return Failure(relative(example.path, root), _encodable(why))


def relative(path: Path, root: Path) -> str:
    """The folders above the data set can name people, so a file outside it keeps only its name."""
    path, root = path.absolute(), root.absolute()
    return _encodable(path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)


def _encodable(text: str) -> str:
    """File names can hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()
