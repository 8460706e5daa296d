"""The labelled images for a network that was trained elsewhere, kept apart as a run's are."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.build import Images, Role
from dropweights.calibration.collection import content_hashes, every_input
from dropweights.calibration.site_data import check_enough, choose_tuning, refuse_overlap
from dropweights.datasets.example import OnSkip
from dropweights.datasets.examples import Example, read_examples, select_split
from dropweights.datasets.names import fold
from dropweights.datasets.splits import group_indices, merge_copies
from dropweights.errors import InputError
from dropweights.imaging.files import patient_id
from dropweights.prediction import TaskKind
from dropweights.release.manifest import Manifest
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.novelty_fitting import FOLDS

Data = str | Path | Sequence[str | Path]
"""A manifest or a folder of classes; or that, followed by the names of the splits to use."""


def read_data(
    data: Data, task: TaskKind, option: str, on_skip: OnSkip = lambda path, why: None
) -> list[Example]:
    """No split is ever chosen for the user, who alone knows what the network has seen.

    `option` is how the user names the splits.
    """
    path, *splits = [data] if isinstance(data, str | Path) else data
    examples = read_examples(Path(path), on_skip, task)
    found = sorted({example.split for example in examples if example.split})
    try:
        chosen = [it for split in splits for it in select_split(examples, str(split), "")]
    except InputError:
        chosen = []
    if chosen or not (splits or len({example.split for example in examples}) > 1):
        return list(dict.fromkeys(chosen)) or examples
    if not found:
        raise InputError(f"{path} has no splits; give the path without {option}")
    raise InputError(f"{path} has the splits {', '.join(found)}; name those to use with {option}")


def divide(
    trained: Sequence[Example],
    held_out: Sequence[Example],
    draft: Manifest,
    unfamiliar: float = Images.unfamiliar,
) -> Images:
    """Split `held_out` as `calibrate` does, once it is known to share nothing with `trained`.

    With no training images, the novelty check is fitted on the part that tunes.
    """
    task_of(draft).labelled(trained)
    check_enough(held_out, draft)
    shared = _shares_a_patient(held_out, trained)
    refuse_overlap(held_out, shared, "have the group or DICOM patient id of a training image")
    seen = _hashes(trained, draft)
    hashes = _hashes(held_out, draft)
    held_out = merge_copies(held_out, hashes[:, 1])
    tunes = choose_tuning(held_out, hashes, seen, draft)

    trained = merge_copies(trained, seen[:, 1]) if trained else []
    if trained and np.unique(group_indices(trained)).size < FOLDS:
        raise InputError(
            f"the training images must be of at least {FOLDS} patients, to fit the novelty check"
        )
    roles: dict[Role, Sequence[Example]] = {
        "train": trained,
        "validation": list(compress(held_out, tunes)),
        "calibration": list(compress(held_out, ~tunes)),
    }
    return Images(roles, ("train" if trained else "validation",), unfamiliar)


def _shares_a_patient(held_out: Sequence[Example], trained: Sequence[Example]) -> list[bool]:
    """One set may be grouped by a column and the other by DICOM patient id.

    Where both have a column, the ids are not compared: an anonymiser may have made them all alike.
    """
    if not trained:
        return []
    groups = {fold(it.group) for it in trained if it.group}
    known = groups | {fold(name) for it in trained if (name := patient_id(it.path))}
    return [
        fold(it.group or "") in known or fold(patient_id(it.path) or "") in groups
        for it in held_out
    ]


def _hashes(examples: Sequence[Example], draft: Manifest) -> NDArray[np.uint64]:
    """[images, 2]: of each file, and of its model input."""
    hashes = [content_hashes(*pair) for pair in every_input(examples, draft.preprocessing)]
    return np.array(hashes, np.uint64).reshape(-1, 2)
