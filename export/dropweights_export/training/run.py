"""A training run's folder. It holds no image, file name or patient id."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator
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
    """An image, with the numbers of its class and its group.

    It is known by the hashes of its `file` and of its model input, `pixels`, which format 1 lacks.
    """

    file: int
    pixels: int | None = None
    label: int
    group: int
    part: Part


class Epoch(Record):
    """Validation figures are of the ensemble's mean, with every layer at its mean weights."""

    training_loss: float
    validation_loss: float
    validation_accuracy: float


class Run(Record):
    """`run.json`. `data` is where the images were when the run was last trained.

    A fine-tuned run names its `parent`, and has `inherited` the hashes of the images that the
    parent's weights had already seen.
    """

    format_version: Literal[2] = 2
    recipe: Recipe
    data: Path
    classes: tuple[str, ...]
    grouped: bool
    parent: Path | None = None
    history: tuple[Epoch, ...] = ()
    images: tuple[RunImage, ...]
    inherited: tuple[int, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, record: Any) -> Any:
        """Format 1 drew every image equally often, whatever its site."""
        with suppress(KeyError, TypeError):  # Validation names what is wrong with such a record.
            if record["format_version"] == 1:
                record["recipe"]["training"]["site_balance"] = 0
                record["format_version"] = 2
        return record

    @property
    def fitted_hashes(self) -> tuple[int, ...]:
        """The hashes of every image that has had a say in the weights, here or in a parent."""
        fitted = (image for image in self.images if image.part != "calibration")
        own = {it for image in fitted for it in (image.file, image.pixels) if it is not None}
        return tuple(sorted(own.union(self.inherited)))

    @property
    def best_epoch(self) -> int:
        """The index in `history` of the weights that are kept."""
        if self.recipe.training.best_by == "last":
            return len(self.history) - 1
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
