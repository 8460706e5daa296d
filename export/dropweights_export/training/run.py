"""A training run's folder. It holds no image, file name or patient id."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError
from safetensors.torch import load_file

from dropweights.errors import InputError
from dropweights.release.manifest import Record
from dropweights.validation import validating
from dropweights_export.nn.networks import Ensemble, build_ensemble
from dropweights_export.recipes.schema import Recipe

RECORD = "run.json"
BEST = "best.safetensors"
CHECKPOINT = "checkpoint.pt"

Part = Literal["train", "validation", "calibration"]


class RunImage(Record):
    """An image, known by its `file`'s hash, with the numbers of its class and its group."""

    file: int
    label: int
    group: int
    part: Part


class Epoch(Record):
    """Validation figures are of the ensemble's mean, with every layer at its mean weights."""

    training_loss: float
    validation_loss: float
    validation_accuracy: float


class Run(Record):
    """`run.json`. `data` is where the images were when the run was last trained."""

    format_version: Literal[1] = 1
    recipe: Recipe
    data: Path
    classes: tuple[str, ...]
    grouped: bool
    history: tuple[Epoch, ...] = ()
    images: tuple[RunImage, ...]

    @property
    def best_epoch(self) -> int:
        """The index in `history` of the weights that are kept."""
        by_accuracy = self.recipe.training.best_by == "accuracy"
        ranks = [(-e.validation_accuracy * by_accuracy, e.validation_loss) for e in self.history]
        return ranks.index(min(ranks))

    def save(self, folder: Path) -> None:
        with replacing(folder / RECORD) as draft:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")


def read_run(folder: Path) -> Run:
    if not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} is not a training run: it has no {RECORD}; give the --out folder of `train`"
        )
    with validating(str(folder / RECORD)):
        return Run.model_validate_json((folder / RECORD).read_bytes())


def best_ensemble(folder: Path, run: Run) -> Ensemble:
    """The ensemble at its best epoch, ready to evaluate."""
    ensemble = build_ensemble(run.recipe, len(run.classes))
    try:
        ensemble.load_state_dict(load_file(folder / BEST))
    except (FileNotFoundError, SafetensorError, RuntimeError):
        raise InputError(f"{folder / BEST} is missing or damaged; train the run") from None
    return ensemble.eval()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.draft")
    yield draft
    draft.replace(path)
