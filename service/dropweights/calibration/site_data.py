"""Which of a site's images may certify a release, and which of them tune it first."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.collection import among
from dropweights.datasets.examples import Example
from dropweights.datasets.splits import group_indices, split_groups
from dropweights.errors import InputError
from dropweights.policy.risks import patients_needed, remedy
from dropweights.release.manifest import Certificate, Manifest, Target
from dropweights.tasks.registry import task_of
from dropweights.uncertainty.measures import Flags

TUNING_SHARE = 0.25
SEED = 0
"""Fixed, since redrawing the split until it certifies would void the guarantee."""


def request(
    examples: Sequence[Example], target: Target, set_name: str, independent: bool, option: str
) -> Certificate:
    """What is to be certified. `option` is how the user states `independent`."""
    ungrouped = sum(not example.group for example in examples)
    if ungrouped and not independent:
        raise InputError(
            f"{ungrouped} of the {len(examples)} images to calibrate on have no group; name each "
            f"one's patient in a manifest's `group` column, or pass {option} if each image is a "
            "different patient"
        )
    return Certificate(target=target, calibration_set=set_name, grouped=not ungrouped, seed=SEED)


def check_enough(examples: Sequence[Example], draft: Manifest) -> None:
    """Refuse data that could not certify even without one error.

    A finding with too few patients goes uncertified alone, so it is enough that one has them.
    """
    task, target, groups = task_of(draft), draft.certificate.target, group_indices(examples)
    labelled, faults = task.labelled(examples), {}
    for name, cases in patients_needed(target, list(labelled)).items():
        found = np.unique(groups if name is None else groups[labelled[name]]).size
        if found < (needed := math.ceil(cases / (1 - TUNING_SHARE))):
            kind = "patients" if name is None else f"{name} patients"
            advice = "add patients, or raise alpha" if name is None else remedy(target, name)
            faults[name] = (
                f"cannot certify from {found} {kind}: it needs {cases} error-free cases, and so "
                f"at least {needed} {kind} with those kept for tuning, and several times as many "
                f"for a high coverage; {advice}"
            )
    if None in faults or (faults and all(it is None or it in faults for it in task.findings)):
        raise InputError(". Also, ".join(faults.values()))


def choose_tuning(
    examples: Sequence[Example],
    hashes: NDArray[np.uint64],
    trained: NDArray[np.uint64],
    draft: Manifest,
) -> Flags:
    """Which examples tune rather than certify. Copies of an image must already share a group.

    `hashes` is [images, 2], of their content, and none may be among the `trained` ones.
    """
    refuse_overlap(examples, among(hashes, trained).tolist(), "were seen in training")
    check_enough(examples, draft)
    return np.asarray(split_groups(examples, [TUNING_SHARE], SEED) == 0)


def refuse_overlap(examples: Sequence[Example], overlaps: Sequence[bool], fault: str) -> None:
    if any(overlaps):
        raise InputError(
            f"{sum(overlaps)} of the images to calibrate on {fault} and would flatter the "
            f"certificate; remove them. The first is {examples[overlaps.index(True)].path}"
        )
