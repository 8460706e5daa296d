"""A user's description of a network trained elsewhere, as an input rule and a manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from dropweights.calibration.new_model import describe
from dropweights.datasets.names import fold
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Pixels, Preprocessing
from dropweights.prediction import TaskKind
from dropweights.release.manifest import Manifest, MaskedLayer, Precision, Segmenting
from dropweights.validation import validating

PerChannel = float | Sequence[float]

AS_DISPLAYED = {"scale": "range", "of": "display", "low": 0, "high": 255}
"""What a viewer shows, from 0 to 1. For an 8-bit file this is torchvision's `ToTensor`."""
PASSES = 10


@dataclass(frozen=True)
class InputScaling:
    """An input rule, and the step after it that the graph does: `pixels * gain + offset`.

    Both are [channels or 1, 1, 1]. A rule that gives floats has standardised them already.
    """

    rule: Preprocessing
    gain: NDArray[np.float32]
    offset: NDArray[np.float32]

    def applied(self, pixels: Pixels) -> NDArray[np.float32]:
        """What the network itself reads."""
        return np.asarray(pixels * self.gain + self.offset, np.float32)


def input_scaling(
    size: int | Sequence[int],
    mean: PerChannel | None,
    std: PerChannel | None,
    own: Mapping[str, Any] | None,
    *,
    tiled: bool,
    **defaults: Any,
) -> InputScaling:
    """The built-in rule, or a network rule if there are `own` settings or `size` is not square.

    Three sides make it the rule for volumes. `defaults` are settings that `own` overrides.
    """
    sides = np.ravel(size).tolist()
    if len(sides) not in (1, 2, 3):
        raise InputError(
            "size must be one number, a height and a width, or a 3D tile's three sides"
        )
    if {"size", "width", "depth"} & set(own or ()):
        raise InputError("the preprocessing does not take a size; give it as the argument size")
    kind = "tile" if tiled else "resize"
    built_in = own is None and sides[0] == sides[-1]
    settings = {"rule": f"robust-{kind}-2" if built_in else f"network-{kind}-1", **defaults}
    if len(sides) == 3 or {"spacing", "orientation"} & set(own or ()):
        _check_volume(sides, own or {}, tiled)
        settings |= {"rule": "volume-tile-1", "depth": sides.pop(0)}
    settings |= {**(own or {}), "size": sides[0]} | (
        {} if sides[0] == sides[-1] else {"width": sides[1]}
    )
    intensity = settings.get("intensity", AS_DISPLAYED)
    if not isinstance(intensity, Mapping):
        raise InputError('intensity must be a table, such as {scale = "z-score"}')
    mean = intensity.get("mean") if mean is None else mean
    std = intensity.get("std") if std is None else std
    if "intensity" not in settings and (mean is None or std is None):
        raise InputError(
            "give the mean and std that the network's input was standardised with, for pixels "
            "from 0 to 1; they are 0 and 1 if it was not standardised"
        )
    means, stds = _standardisation(0 if mean is None else mean, 1 if std is None else std)
    if intensity == AS_DISPLAYED and means.max() > 1:
        raise InputError("mean and std are for pixels from 0 to 1; divide both by 255")
    settings.setdefault("channels", np.size(settings.get("source_channels") or means))
    if str(settings["rule"]).startswith(("network", "volume")):
        settings["intensity"] = {**intensity, "mean": means.tolist(), "std": stds.tolist()}
    with validating("the preprocessing"):
        rule = Preprocessing.model_validate(settings)
    if len(means) not in (1, rule.channels):
        raise InputError(
            f"mean and std have {len(means)} values, but the network has {rule.channels} channel(s)"
        )
    gain, offset = ([1], [0]) if rule.intensity else (1 / (255 * stds), -means / stds)
    return InputScaling(
        rule, *(np.array(it, np.float32).reshape(-1, 1, 1) for it in (gain, offset))
    )


def _check_volume(sides: Sequence[int], own: Mapping[str, Any], tiled: bool) -> None:
    """None of these can be guessed, and a wrong guess would still give a mask."""
    if len(sides) != 3:
        raise InputError("spacing and orientation are for a 3D network, whose size has three sides")
    if not tiled:
        raise InputError("a 3D network must segment; 3D classifiers are not supported")
    if lacking := [key for key in ("spacing", "orientation", "intensity") if key not in own]:
        raise InputError(
            f"give the {' and '.join(lacking)} of the volumes that the 3D network was trained on, "
            "such as a spacing of 1.5, 1.5, 2 mm, the orientation RAS and the intensity z-score"
        )


def _standardisation(mean: PerChannel, std: PerChannel) -> Sequence[NDArray[np.float64]]:
    try:
        means, stds = np.broadcast_arrays(*(np.array(it, float).ravel() for it in (mean, std)))
    except (TypeError, ValueError):
        raise InputError("mean and std each need one number, or one for each channel") from None
    if not (means.size and stds.min() > 0 and np.isfinite(means + stds).all()):
        raise InputError("mean must be finite, and std above 0")
    return means, stds


def check_task(task: str) -> None:
    if task not in get_args(TaskKind):
        raise InputError(f"there is no task {task!r}; choose {', '.join(get_args(TaskKind))}")


def describe_network(
    task: TaskKind,
    rule: Preprocessing,
    masked_layers: Sequence[MaskedLayer],
    segmentation: Mapping[str, Any] | None,
    passes: int | None,
    precision: Precision,
    **fields: Any,
) -> Manifest:
    """The manifest before calibration. `fields` are its other fields."""
    spec: dict[str, Any] = {"kind": task}
    if rule.tiled:
        overlap = min(Segmenting().overlap, min(rule.shape[1:]) // 4)
        spec = {"overlap": overlap, **(segmentation or {})} | spec
    elif segmentation:
        raise InputError(f"segmentation settings do not apply to the task {task}")
    if passes is None:
        # The passes of a plain deep ensemble are all alike, and a release needs two.
        passes = PASSES if any(layer.rate for layer in masked_layers) else 2
    draft = describe(
        precision,
        task=spec,
        preprocessing=rule,
        masked_layers=masked_layers,
        passes=passes,
        **fields,
    )
    if not all(map(str.strip, draft.classes)):
        raise InputError("a class has no name; name each one, in the order of the logits")
    if len(set(map(fold, draft.classes))) < len(draft.classes):
        raise InputError("two classes have the same name; give each its own")
    return draft


def is_lone_logit(logits: int, task: TaskKind) -> bool:
    """Under a softmax, one logit that was meant for a sigmoid is the second class's lead over 0."""
    return logits == 1 and task != "multi-label"


def check_logits(
    found: Sequence[int], task: TaskKind, classes: int, rule: Preprocessing, subject: str
) -> None:
    """`found` is the shape of the logits that `subject` returns for one image."""
    expected = (classes, *(rule.shape[1:] if rule.tiled else ()))
    logits, *rest = found or (1,)
    if (logits + is_lone_logit(logits, task), *rest) != expected:
        raise InputError(
            f"{subject} returns {tuple(found)} per image, but {task} with {classes} classes "
            f"needs {expected}; check the classes and the task"
        )
