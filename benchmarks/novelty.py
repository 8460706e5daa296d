"""What the novelty check adds to `brain-mri`: its features in the graph, and its distance."""

from collections.abc import Iterator

import onnx
from onnx.utils import Extractor

from benchmarks.harness import Row, at_most, race
from dropweights.backends.embedded import EmbeddedBackend, open_session
from dropweights.backends.protocol import INPUT_NAME
from dropweights.release.repository import find_release
from dropweights.release.store import BOUND_GRAPH


def rows() -> Iterator[Row]:
    release = find_release("brain-mri")
    graph, novelty = release.graph(BOUND_GRAPH), release.novelty()
    model = Extractor(onnx.load_from_string(graph)).extract_model([INPUT_NAME], ["logits"])
    whole, bare = EmbeddedBackend(graph), open_session(model.SerializeToString())
    for batch in (1, 16):
        pixels = release.canary()[0].repeat(batch, axis=0)
        times = race(
            {
                "with": lambda x=pixels: novelty.score(whole.run(x).features),
                "without": lambda x=pixels: bare.run(None, {INPUT_NAME: x}),
            },
            seconds=6,
            rounds=30,
        )
        share = 100 * (1 - times["without"] / times["with"])
        yield at_most(f"the novelty check's share of inference, batch {batch}, %", share, 15)
