"""The labelled images for a network that was trained elsewhere, kept apart as a run's are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.collection import content_hashes, every_input
from dropweights.calibration.site_data import admit, check_enough, refuse_overlap
from dropweights.datasets.examples import Example, class_indices, read_examples, select_split
from dropweights.datasets.names import fold
from dropweights.datasets.splits import group_indices, merge_copies
from dropweights.errors import InputError
from dropweights.prediction import Task
from dropweights.release.manifest import Manifest
from dropweights.uncertainty.novelty_fitting import FOLDS
from dropweights_export.run_export import Images
from dropweights_export.training.run import Part

Data = str | Path | Sequence[str | Path]
"""A manifest or a folder of classes; or that, followed by the names of the splits to use."""


def read_data(data: Data, argument: str, task: Task) -> list[Example]:
    """No split is ever chosen for the user, who alone knows what the network has seen."""
    path, *splits = [data] if isinstance(data, str | Path) else data
    examples = read_examples(Path(path), task=task)
    found = sorted({example.split for example in examples if example.split})
    try:
        chosen = [it for split in splits for it in select_split(examples, str(split), "")]
    except InputError:
        chosen = []
    if chosen or not (splits or found):
        return list(dict.fromkeys(chosen)) or examples
    if not found:
        raise InputError(f"{path} has no splits; give {argument} the path alone")
    raise InputError(
        f"{path} has the splits {', '.join(found)}; name those to use: {argument}=(path, split)"
    )


def divide(
    trained: Sequence[Example], held_out: Sequence[Example], draft: Manifest, unfamiliar: float
) -> Images:
    """Split `held_out` as `calibrate` does, once it is known to share nothing with `trained`.

    With no training images, the novelty check is fitted on the part that tunes.
    """
    if not draft.segmenting:
        class_indices(trained, draft.classes)
    check_enough(held_out, draft)
    patients = {fold(example.group) for example in trained if example.group}
    shared = [fold(example.group or "") in patients for example in held_out]
    refuse_overlap(held_out, shared, "have the group or DICOM patient id of a training image")
    seen = _hashes(trained, draft)
    held_out, tunes = admit(held_out, _hashes(held_out, draft), seen, draft)

    trained = merge_copies(trained, seen[:, 1]) if trained else []
    if trained and np.unique(group_indices(trained)).size < FOLDS:
        raise InputError(f"trained_on needs at least {FOLDS} groups to fit the novelty check")
    parts: list[Part] = ["train"] * len(trained)
    parts += ["validation" if tune else "calibration" for tune in tunes]
    return Images([*trained, *held_out], parts, ("train" if trained else "validation",), unfamiliar)


def _hashes(examples: Sequence[Example], draft: Manifest) -> NDArray[np.uint64]:
    """[images, 2]: of each file, and of its model input."""
    hashes = [content_hashes(*pair) for pair in every_input(examples, draft.preprocessing)]
    return np.array(hashes, np.uint64).reshape(-1, 2)
