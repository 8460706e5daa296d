"""From the outputs for a series' slices to logits for the series as a whole.

Each pass is rolled up on its own, so the measures of uncertainty apply as they do to one image.
The slices' temperature is left out: a series has its own, and each is calibrated apart.
"""

import re
from collections.abc import Sequence

import numpy as np

from dropweights.uncertainty.measures import Floats, softmax

SLICE_COUNTS = (1, 2, 3, 5)
"""How many of the most suspicious slices a roll-up may average."""

_NORMAL = re.compile(r"(?i)no[ _-].+|notumou?r|normal|healthy|negative|background|none|control")
_TINY = np.finfo(np.float64).tiny


def normal_class(classes: Sequence[str]) -> str | None:
    """The one class whose name says that a slice shows nothing, if there is one."""
    named = [name for name in classes if _NORMAL.fullmatch(name)]
    return named[0] if len(named) == 1 else None


def roll_up_classes(logits: Floats, normal: int | None, count: int) -> Floats:
    """[slices, members, passes, classes] to [members, passes, classes].

    It averages the probabilities of the `count` slices that are least likely to be `normal`, so
    no number of normal slices dilutes a finding. Without a normal class it averages them all.
    """
    samples = softmax(logits, 1)
    if normal is not None:
        samples = samples[samples[..., normal].mean(axis=(1, 2)).argsort(kind="stable")[:count]]
    return np.asarray(np.log(np.maximum(samples.mean(axis=0), _TINY)))


def roll_up_findings(logits: Floats, count: int) -> Floats:
    """The same for sigmoids. Each finding has its own most suspicious slices."""
    each = np.moveaxis(np.stack([np.zeros_like(logits), logits], axis=-1), -2, 0)
    return np.concatenate([np.diff(roll_up_classes(it, 0, count)) for it in each], axis=-1)
