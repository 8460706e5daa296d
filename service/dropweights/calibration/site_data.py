"""Which of a site's images may certify a release, and which of them tune it first."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.certification import shared_delta
from dropweights.calibration.collection import among
from dropweights.datasets.examples import Example, class_indices
from dropweights.datasets.splits import group_indices, merge_copies, split_groups
from dropweights.errors import InputError
from dropweights.release.manifest import Certificate, Manifest, Target
from dropweights.uncertainty.risk_control import Flags, cases_needed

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
    """Refuse data that lacks a class, or that could not certify even without one error."""
    target, groups, counts = draft.certificate.target, group_indices(examples), {}
    if not draft.segmenting:
        truth = class_indices(examples, draft.classes)
        counts = {c: np.unique(groups[truth == i]).size for i, c in enumerate(draft.classes)}
    if absent := [name for name, count in counts.items() if not count]:
        raise InputError(f"the data has no image of {', '.join(absent)}; every class is needed")

    wanted = [("patients", np.unique(groups).size, target.alpha)]
    wanted += [(f"{name} patients", counts[name], cap) for name, cap in target.miss_caps.items()]
    for kind, found, rate in wanted:
        cases = cases_needed(rate, shared_delta(target))
        needed = math.ceil(cases / (1 - TUNING_SHARE))
        if found < needed:
            raise InputError(
                f"cannot certify a rate of {rate:g} from {found} {kind}: it needs {cases} "
                f"error-free cases, and so at least {needed} {kind} with those kept for tuning; "
                f"bring {math.ceil(1.25 * needed)} or more, and several hundred for a high "
                "share accepted"
            )


def admit(
    examples: Sequence[Example],
    hashes: NDArray[np.uint64],
    trained: NDArray[np.uint64],
    draft: Manifest,
) -> tuple[list[Example], Flags]:
    """The examples with copies in one group, and which of them tune rather than certify.

    `hashes` is [images, 2], of their content, and none may be among the `trained` ones.
    """
    refuse_overlap(examples, among(hashes, trained).tolist(), "were seen in training")
    merged = merge_copies(examples, hashes[:, 1])
    check_enough(merged, draft)
    return merged, split_groups(merged, [TUNING_SHARE], SEED) == 0


def refuse_overlap(examples: Sequence[Example], overlaps: Sequence[bool], fault: str) -> None:
    if any(overlaps):
        raise InputError(
            f"{sum(overlaps)} of the images to calibrate on {fault} and would flatter the "
            f"certificate; remove them. The first is {examples[overlaps.index(True)].path}"
        )
