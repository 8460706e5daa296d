"""The comparison of Ghoshal et al. (2020, §5.3.3): `python -m benchmarks.comparison DATA FOLDER`.

MC-Dropout and MC-DropWeights, alone and as ensembles, on balanced and imbalanced training data,
judged on the `test` split. Runs are kept in FOLDER, so a second call only measures.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.collection import observe
from dropweights.datasets.examples import Example, read_examples, select_split
from dropweights.evaluation import metrics
from dropweights.uncertainty.measures import Floats, measure, softmax
from dropweights_export.recipes.schema import Recipe, load_recipe
from dropweights_export.run_export import build_graphs, draft_manifest
from dropweights_export.training.loop import train
from dropweights_export.training.run import best_ensemble

SEEDS = (0, 1, 2)
METHODS = {"MC-Dropout": "input", "MC-DropWeights": "weight"}
RATES = (0.1, 0.3, 0.5)
PASSES = 10
EPOCHS = 12
SHARES = {"balanced": (1, 1, 1, 1), "imbalanced": (2, 1.25, 0.5, 0.25)}
"""Of the rarest class's images, from the commonest class down. Both give equally many images."""


def training_data(examples: Sequence[Example], shares: Sequence[float], seed: int) -> list[Example]:
    by_class = defaultdict(list)
    for row in np.random.default_rng(seed).permutation(len(examples)):
        by_class[examples[row].label].append(examples[row])
    ranked = sorted(by_class.values(), key=len, reverse=True)
    pairs = zip(ranked, shares, strict=True)
    return [example for rows, share in pairs for example in rows[: round(share * len(ranked[-1]))]]


def figures(samples: Floats, truth: np.ndarray) -> dict[str, float]:
    found = measure(samples)
    wrong = found.probabilities.argmax(axis=1) != truth
    return {
        "Accuracy": 1 - wrong.mean(),
        "NLPD": metrics.nlpd(found.probabilities, truth),
        "Brier": metrics.brier(found.probabilities, truth),
        "AUROC, plug-in MI": metrics.auroc(found.mutual_information, wrong),
        "AUROC, Jackknife MI": metrics.auroc(found.mutual_information_jackknife, wrong),
        "AUROC, entropy": metrics.auroc(found.entropy, wrong),
    }


def trial(
    recipe: Recipe, data: Path, examples: list[Example], test: list[Example], folder: Path
) -> Iterator[tuple[str, dict[str, float]]]:
    """The members are trained apart from each other, so each is also a single network.

    A single network gets as many passes as the whole ensemble.
    """
    run = train(recipe, data, examples, folder)
    ensemble = best_ensemble(folder, run)
    backend = EmbeddedBackend(build_graphs(ensemble, recipe).bound)
    observed = observe(backend.run, draft_manifest(run, ensemble), test).whole()
    samples, truth = softmax(observed["logits"]), observed["truth"]
    singles = [figures(samples[:, [member]], truth) for member in range(len(RATES))]
    yield "{}", {name: np.mean([it[name] for it in singles]) for name in singles[0]}
    yield "Ensemble of {}", figures(samples[:, :, :PASSES], truth)


def main(data: Path, folder: Path) -> None:
    everything = read_examples(data)
    pool, test = (select_split(everything, name, name) for name in ("train", "test"))
    base = (
        load_recipe("paper-cnn")
        .changed("training", epochs=EPOCHS, learning_rate=1e-3, schedule="linear", best_by="loss")
        .changed("split", calibration=0.01)
        .changed("serving", passes=PASSES * len(RATES))
    )
    results = defaultdict(list)
    for balance, method, seed in product(SHARES, METHODS, SEEDS):
        recipe = base.changed("training", seed=seed)
        recipe = recipe.changed("network", rates=RATES, granularity=METHODS[method])
        examples = training_data(pool, SHARES[balance], seed)
        for name, found in trial(
            recipe, data, examples, test, folder / f"{balance}-{method}-{seed}"
        ):
            results[balance, name.format(method)].append(found)

    columns = list(next(iter(results.values()))[0])
    print(f"| Data | Method | {' | '.join(columns)} |\n" + "| --- " * (2 + len(columns)) + "|")
    for key, seeds in results.items():
        values = np.array([list(found.values()) for found in seeds]).T
        cells = [f"{row.mean():.3f} ± {row.std(ddof=1):.3f}" for row in values]
        print(f"| {' | '.join([*key, *cells])} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
