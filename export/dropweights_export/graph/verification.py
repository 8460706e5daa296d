"""The checks that an export must pass before it becomes a release."""

from collections.abc import Iterable

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import nn

from dropweights.backends.embedded import EmbeddedBackend, open_session
from dropweights.backends.protocol import INPUT_NAME, Backend
from dropweights.errors import ReleaseError
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.binding import Graphs
from dropweights.release.canary import disagreement
from dropweights.release.manifest import Precision
from dropweights.release.masks import Masks
from dropweights_export.nn.layers import masked_layers, using_masks

TOLERANCE = 1e-4
"""Of fp32 logits, as a share of the largest: room for rounding, but not for TF32."""

TOLERANCES: dict[Precision, float] = {"fp32": TOLERANCE, "fp16": 1e-2, "int8": 3e-2}
"""A GPU rounds every fp16 value, where a CPU keeps most in fp32. In int8, a rounding that falls
the other way on another processor moves a value by a whole step."""

CHANGED_LABELS = 0.01
"""The share of validation labels that a lower precision may change."""

RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Multinomial", "Random")


@torch.no_grad()
def reference_logits(ensemble: nn.Module, pixels: Pixels, masks: Masks) -> NDArray[np.float32]:
    """[batch, members, passes, classes], by running the whole ensemble once per pass."""
    stacks = [torch.from_numpy(masks[name]) for name in masked_layers(ensemble)]
    passes = []
    for one_pass in zip(*stacks, strict=True):
        with using_masks(ensemble, one_pass):
            passes.append(ensemble(torch.from_numpy(pixels)))
    return torch.stack(passes, dim=2).numpy()


def verify(ensemble: nn.Module, graphs: Graphs, pixels: Pixels) -> None:
    """Raise unless PyTorch and both graphs agree on `pixels`, and the passes really differ."""
    for node in onnx.load_from_string(graphs.explicit).graph.node:
        if node.op_type.startswith(RANDOM_OPERATORS):
            raise ReleaseError(f"export failed: the graph holds the random operator {node.op_type}")

    expected = reference_logits(ensemble, pixels, graphs.masks)
    feeds = {INPUT_NAME: pixels, **graphs.masks}
    bound = EmbeddedBackend(graphs.bound)
    results = {
        "the explicit graph": open_session(graphs.explicit).run(["logits"], feeds)[0],
        "the bound graph": bound.run(pixels).logits,
        "the bound graph on single images": np.concatenate(
            [bound.run(image[None]).logits for image in pixels]
        ),
    }
    for name, logits in results.items():
        found = disagreement(logits, expected)
        if not found <= TOLERANCE:
            raise ReleaseError(f"export failed: {name} is off PyTorch's logits by {found:.2g}")

    # A member whose rate is 0 has no business varying; every other must.
    spread = np.ptp(results["the bound graph"], axis=2)
    varies = spread.max(axis=(0, *range(2, spread.ndim))) > TOLERANCE
    for index, member in enumerate(ensemble.get_submodule("members").children()):
        if not varies[index] and any(layer.rate for layer in masked_layers(member).values()):
            raise ReleaseError(f"export failed: all passes of member {index + 1} are the same")
    if not varies.any():
        raise ReleaseError("export failed: all passes are the same; use a rate above 0")


def verify_precision(
    precision: Precision, lowered: Backend, exact: Backend, validation: Iterable[Pixels]
) -> None:
    """Raise if `lowered` changes too many of `exact`'s labels, or lets batches sway answers."""
    refusal = f"export refused: {precision}"
    changed = total = 0
    for pixels in validation:
        outputs = lowered.run(pixels)
        if not (np.isfinite(outputs.logits).all() and np.isfinite(outputs.features).all()):
            raise ReleaseError(f"{refusal} overflows; choose --precision fp32")
        if _depends_on_batch(lowered, pixels, outputs.logits, TOLERANCES[precision]):
            raise ReleaseError(
                f"{refusal} lets an image's answer depend on its batch; choose --precision fp32"
            )
        differs = _labels(outputs.logits) != _labels(exact.run(pixels).logits)
        changed, total = changed + int(differs.sum()), total + differs.size
    if changed > CHANGED_LABELS * total:
        raise ReleaseError(
            f"{refusal} changes {changed} of {total} validation labels, and at most "
            f"{CHANGED_LABELS:.0%} may change; choose --precision fp32"
        )


def _depends_on_batch(
    backend: Backend, pixels: Pixels, logits: NDArray[np.float32], tolerance: float
) -> bool:
    """Alone, an image may be rounded differently. Among other images as many, it may not."""
    others = pixels.copy()
    others[1:] = 255 * (np.indices(pixels.shape[1:]).sum(axis=0) % 2)
    alone, among_others = (backend.run(batch).logits[0] for batch in (pixels[:1], others))
    return not (
        disagreement(alone, logits[0]) <= tolerance
        and disagreement(among_others, logits[0]) <= TOLERANCE
    )


def _labels(logits: NDArray[np.float32]) -> NDArray[np.int64]:
    """One per image, or one per pixel where the logits have spatial axes."""
    return np.asarray(softmax(logits, axis=3).mean(axis=(1, 2)).argmax(axis=1))
