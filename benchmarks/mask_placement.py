"""Where the `nuclei` U-Net's masks should go: `python -m benchmarks.mask_placement DATA FOLDER`.

Each variant gets the same short training, and is judged on crops of the validation part alone,
since this study chooses the recipe. Runs are kept in FOLDER, so a second call only measures.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.harness import race
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.datasets.examples import read_examples
from dropweights.uncertainty.measures import measure, softmax
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.run_export import build_graphs
from dropweights_export.training.loop import train
from dropweights_export.training.partition import partition
from dropweights_export.training.run import best_ensemble
from dropweights_export.training.sampling import draw

VARIANTS = {
    "output layer": {"rates": [0.2], "masked_stages": 1},
    "last decoder stage and output": {"rates": [0.2], "masked_stages": 2},
    "every stage": {"rates": [0.2], "masked_stages": 8},
    "output layer, two members": {"rates": [0.1, 0.3], "masked_stages": 1},
}


def main(data: Path, folder: Path) -> None:
    examples = read_examples(data, task="segmentation")
    short = (
        load_recipe("nuclei")
        .changed("training", epochs=3, best_by="loss")
        .changed("network", shared_trunk=False)
        .changed("segmentation", crops=5)
    )
    judged = short.changed("segmentation", crop=short.input.size, crops=1)
    torch.manual_seed(0)
    crops, masks = draw(partition(examples, judged), "validation", torch.device("cpu"))
    pixels, truth = crops.numpy().copy(), masks.numpy()

    print("| Masks on | IoU | NLPD | AUROC, entropy | AUROC, mutual information | ms per tile |")
    print("| --- " * 6 + "|")
    for number, (name, network) in enumerate(VARIANTS.items()):
        recipe, place = short.changed("network", **network), folder / f"run-{number}"
        ensemble = best_ensemble(place, train(recipe, data, examples, place))
        backend = EmbeddedBackend(build_graphs(ensemble, recipe).bound)
        passes = (backend.run(tile[None]).logits[0].transpose(3, 4, 0, 1, 2) for tile in pixels)
        found = [measure(softmax(logits)) for logits in passes]
        nucleus = np.array([it.probabilities[..., 1] for it in found])
        mask = nucleus > 0.5
        wrong = (mask != truth).ravel()
        figures = [
            np.mean((mask & truth).sum((1, 2)) / np.maximum((mask | truth).sum((1, 2)), 1)),
            log_loss(truth.ravel(), nucleus.ravel()),
            roc_auc_score(wrong, np.ravel([it.entropy for it in found])),
            roc_auc_score(wrong, np.ravel([it.mutual_information_jackknife for it in found])),
        ]
        seconds = race({name: partial(backend.run, pixels[:1])})[name]
        print(f"| {name} | {' | '.join(f'{it:.3f}' for it in figures)} | {1e3 * seconds:.0f} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
