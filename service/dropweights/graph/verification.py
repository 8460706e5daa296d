"""The checks that a graph must pass before it becomes a release."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from dropweights.backends.embedded import EmbeddedBackend, open_session
from dropweights.backends.protocol import INPUT_NAME
from dropweights.errors import ReleaseError
from dropweights.imaging.preprocessing import Pixels
from dropweights.release.binding import Graphs
from dropweights.release.canary import disagreement

TOLERANCE = 1e-4
"""Of fp32 logits, as a share of the largest: room for rounding, but not for TF32."""

RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Multinomial", "Random")


def verify_graphs(
    graphs: Graphs, pixels: Pixels, expected: NDArray[np.float32], varying: Sequence[bool]
) -> None:
    """Raise unless both graphs give the source's `expected` logits for `pixels`.

    `varying` says which members have a rate above 0. Their passes must really differ.
    """
    for node in onnx.load_from_string(graphs.explicit).graph.node:
        if node.op_type.startswith(RANDOM_OPERATORS):
            raise ReleaseError(f"export failed: the graph holds the random operator {node.op_type}")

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
            raise ReleaseError(f"export failed: {name} is off the source's logits by {found:.2g}")

    spread = np.ptp(results["the bound graph"], axis=2)
    for index, must_vary in enumerate(varying):
        if must_vary and not spread[:, index].max() > TOLERANCE:
            raise ReleaseError(f"export failed: all passes of member {index + 1} are the same")
