"""What a training run makes of one image, and where it looks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from dropweights.datasets.names import class_named
from dropweights.errors import ImageError, InputError
from dropweights.imaging.preprocessing import Pixels
from dropweights.inputs import prepare
from dropweights.release.masks import draw_masks
from dropweights.uncertainty.measures import Floats, softmax
from dropweights_export.graph.verification import reference_logits
from dropweights_export.nn.layers import describe_masks
from dropweights_export.saliency.maps import Map, saliency
from dropweights_export.training.run import best_ensemble, read_run

MAPPED_PASSES = 10
"""The default limit, since every pass of every method runs the whole network both ways."""


@dataclass(frozen=True)
class Explanation:
    """`samples` are probabilities, [members, passes, classes]. `maps` are of the class `target`."""

    pixels: Pixels
    classes: tuple[str, ...]
    samples: Floats
    target: int
    maps: dict[str, Map | str]


def explain(
    folder: Path,
    file: Path,
    *,
    label: str | None = None,
    frame: int | None = None,
    passes: int | None = None,
) -> Explanation:
    """Explain `label`, or the likeliest class, under the first masks that an export would bind."""
    run = read_run(folder)
    recipe = run.recipe
    if recipe.task == "segmentation":
        raise InputError(
            f"{folder} is a segmentation run, and saliency explains one label per image; "
            "for its uncertainty maps, export it and run: dropweights predict --output DIR"
        )
    named = None if label is None else class_named(label, run.classes, "--class")
    try:
        pixels = np.array(prepare(file, recipe.input, frame).pixels)
    except ImageError as error:
        raise type(error)(f"{file}: {error}") from None

    ensemble = best_ensemble(folder, run)
    passes = passes or min(recipe.serving.passes, MAPPED_PASSES)
    masks = draw_masks(describe_masks(ensemble), passes, recipe.training.seed)
    logits = reference_logits(ensemble, pixels[None], masks)
    if not np.isfinite(logits).all():
        raise InputError(f"{folder} gives a NaN or an infinity for this image; train it again")
    samples = (expit if recipe.task == "multi-label" else softmax)(logits)[0]
    target = run.classes.index(named) if named else int(samples.mean(axis=(0, 1)).argmax())
    maps = saliency(ensemble, pixels, masks, target)
    return Explanation(pixels, run.classes, samples, target, maps)
