"""The results of Ghoshal and Tucker (2020, §6): `python -m benchmarks.covid DATA FOLDER`.

Plain and masked heads on the frozen `chest-xray` backbone, whose features are computed once,
judged on the `test` split. The run is kept in FOLDER, so a second call only measures.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.collection import observe
from dropweights.datasets.examples import read_examples, select_split
from dropweights.evaluation import curves, metrics
from dropweights.uncertainty.measures import Floats, measure, softmax
from dropweights_export.recipes.schema import Recipe, load_recipe
from dropweights_export.run_export import build_graphs, draft_manifest
from dropweights_export.training.loop import train
from dropweights_export.training.run import best_ensemble

RATES = (0, 0.1, 0.3, 0.5)
"""Rate 0 is the plain network."""
REPEATS = 3
PASSES = (10, 25, 50)
REFERRED = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
SHORTCUT = (
    "In the paper's data every COVID-19 film is of an adult and every other film of a child, "
    "so COVID-19 recall shows a shortcut, not a diagnosis."
)

Figures = dict[str, float]


def frozen_recipe() -> Recipe:
    """Members are trained apart from each other, so one run holds every rate and repeat."""
    recipe = load_recipe("chest-xray").changed("backbone", frozen="all")
    content = recipe.changed("network", rates=RATES * REPEATS).model_dump()
    training = {"epochs": 40, "learning_rate": 1e-2}
    return Recipe.model_validate(content | {"augmentation": {}, "training": training})


def figures(samples: Floats, truth: np.ndarray, covid: int) -> Figures:
    found = measure(samples)
    probabilities, labels = found.probabilities, found.probabilities.argmax(axis=1)
    result = {
        "Accuracy": (labels == truth).mean(),
        "COVID-19 recall": (labels[truth == covid] == covid).mean(),
        "NLPD": metrics.nlpd(probabilities, truth),
    }
    # Without masks BALD is 0 but for rounding, which must not be ranked.
    bald = found.mutual_information * np.ptp(samples, axis=(1, 2)).any()
    for name, score in (("entropy", found.entropy), ("BALD", bald)):
        result[f"AUROC, {name}"] = metrics.auroc(score, labels != truth) if score.any() else np.nan
        result[f"ρ, {name}"] = metrics.rank_correlation(score, probabilities, truth)
    control = metrics.shuffled_correlation(found.entropy, probabilities, truth, seed=0)
    return result | {"ρ, entropy, shuffled labels": control}


def referral(samples: Floats, truth: np.ndarray, share: float) -> Figures:
    found = measure(samples)
    wrong = found.probabilities.argmax(axis=1) != truth
    entropy, bald = (
        curves.over_referral(it, wrong) for it in (found.entropy, found.mutual_information)
    )
    columns = {
        "Kept, by entropy": entropy["accuracy"],
        "Kept, by BALD": bald["accuracy"],
        "Kept, at random": entropy["random_accuracy"],
        "All, 60% reader": entropy["reader_60"],
        "All, 80% reader": entropy["reader_80"],
        "All, 80% reader, at random": entropy["random_reader_80"],
    }
    return {name: np.interp(share, entropy["referred"], it) for name, it in columns.items()}


def table(title: str, rows: Iterable[tuple[str, Sequence[Figures]]]) -> Iterator[str]:
    """Each cell is the mean and the standard deviation over the repeats."""
    for number, (name, repeats) in enumerate(rows):
        if not number:
            yield f"\n| {title} | {' | '.join(repeats[0])} |"
            yield "| --- " * (1 + len(repeats[0])) + "|"
        values = np.array([list(found.values()) for found in repeats]).T
        cells = (
            "none" if np.isnan(it).any() else f"{it.mean():.3f} ± {it.std(ddof=1):.3f}"
            for it in values
        )
        yield f"| {name} | {' | '.join(cells)} |"


def report(samples: Floats, truth: np.ndarray, covid: int) -> Iterator[str]:
    """`samples` is [images, repeats × rates, passes, classes]."""
    repeats = np.split(samples, REPEATS, axis=1)
    networks = {"Plain": [it[:, :1] for it in repeats]}
    for index, rate in enumerate(RATES[1:], 1):
        for passes in PASSES:
            networks[f"Rate {rate}, T={passes}"] = [it[:, [index], :passes] for it in repeats]
    ensembles = networks[f"All three rates, T={PASSES[-1]}"] = [it[:, 1:] for it in repeats]
    yield from table(
        "Network",
        ((name, [figures(it, truth, covid) for it in each]) for name, each in networks.items()),
    )
    yield f"\n{SHORTCUT}"
    yield from table(
        "Referred",
        ((f"{share:.0%}", [referral(it, truth, share) for it in ensembles]) for share in REFERRED),
    )


def main(data: Path, folder: Path) -> None:
    examples, recipe = read_examples(data), frozen_recipe()
    test = select_split(examples, "test", "test")
    run = train(recipe, data, examples, folder)
    ensemble = best_ensemble(folder, run)
    backend = EmbeddedBackend(build_graphs(ensemble, recipe).bound)
    observed = observe(backend.run, draft_manifest(run, ensemble), test).whole()
    samples, covid = softmax(observed["logits"]), run.classes.index("covid19")
    print(*report(samples, observed["truth"], covid), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
