"""Segmentation: speed against the papers' loop, and memory and time for a large image.

`python -m benchmarks.segmentation MODEL RECIPE` measures another release, made from that recipe.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from PIL import Image

from benchmarks.harness import Row, at_least, at_most, race, show
from benchmarks.inputs import cells
from benchmarks.processes import command
from dropweights.backends.protocol import Outputs
from dropweights.imaging.preprocessing import Pixels
from dropweights.prediction import MapName, Prediction
from dropweights.predictor import Predictor
from dropweights.segmentation.panel import draw_panel

MAPS = get_args(MapName)
LARGE = 4096
TENTH = round(LARGE / 10**0.5)


def rows(model: str = "nuclei", recipe: str = "nuclei") -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        Image.fromarray(cells(LARGE)).save(file := Path(folder, "large.png"), compress_level=1)
        peak = command("predict", "--model", model, "--output", folder, file)
    predictor = Predictor(model)
    name = predictor.manifest.name
    yield at_most(f"{name} {LARGE}×{LARGE}: peak memory of predict --output, MB", peak, 2000)
    yield from _scaling(predictor)
    yield from _against_the_loop(predictor, recipe)


def _scaling(predictor: Predictor) -> Iterator[Row]:
    def seconds(side: int) -> float:
        image, start = cells(side), time.perf_counter()
        predictor.predict(image, maps=MAPS)
        return time.perf_counter() - start

    before, large, after = map(seconds, (TENTH, LARGE, TENTH))
    name = f"{predictor.manifest.name} {LARGE}×{LARGE}"
    yield Row(f"{name}: with every map, s", large)
    yield at_most(
        f"{name}: time against a tenth of the pixels, ×", 2 * large / (before + after), 12
    )


def _against_the_loop(predictor: Predictor, recipe_name: str) -> Iterator[Row]:
    """One tile. Both sides share the measures, and the loop's random weights cost the same."""
    import torch

    from benchmarks.contenders import check_passes, papers_loop
    from benchmarks.subjects import Subject
    from dropweights.cores import available_cores
    from dropweights_export.nn.layers import masked_layers
    from dropweights_export.nn.networks import build_ensemble
    from dropweights_export.recipes.schema import load_recipe

    manifest, recipe = predictor.manifest, load_recipe(recipe_name)
    torch.manual_seed(0)
    torch.set_num_threads(available_cores())
    ensemble = build_ensemble(recipe, len(manifest.classes)).eval()
    layers = {name: layer.mask_shape for name, layer in masked_layers(ensemble).items()}
    released = {layer.name: layer.shape for layer in manifest.masked_layers}
    assert (layers, recipe.input) == (released, manifest.preprocessing), "not the release's recipe"
    subject = Subject(manifest.name, ensemble, recipe.input, manifest.passes, {})
    loop = papers_loop(subject, "cpu", torch.float32)

    image = cells(recipe.input.size)
    tile = predictor.prepare(image).pixels[None]
    served = predictor.run(tile)
    check_passes("the papers' loop", loop(torch.tensor(tile)).flatten(3), subject)
    check_passes("ours", torch.from_numpy(served.logits).flatten(3), subject)

    def run_loop(pixels: Pixels) -> Outputs:
        return Outputs(loop(torch.tensor(pixels)).numpy(), served.features, served.fingerprint)

    def theirs() -> Prediction:
        return predictor.answer([predictor.prepare(image)], [False], MAPS, run_loop)[0]

    found = predictor.predict(image, maps=MAPS).segmentation
    assert found
    times = race(
        {
            "the papers' loop": theirs,
            "ours": lambda: predictor.predict(image, maps=MAPS),
            "the panel": lambda: draw_panel(found, Image.fromarray(image)),
        },
        seconds=3,
    )
    name = f"{subject} {len(image)}×{len(image)}"
    for contender, taken in times.items():
        yield Row(f"{name}: {contender}, ms", taken * 1000)
    speed = times["the papers' loop"] / times["ours"]
    yield at_least(f"{name}: speed against the papers' loop, ×", speed, 3)


if __name__ == "__main__":
    show(rows(*sys.argv[1:]))
