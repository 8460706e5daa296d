"""Recipes: everything that decides a training run, as validated TOML."""

import json
import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from dropweights.datasets.names import fold
from dropweights.errors import InputError
from dropweights.imaging.eligibility import Eligibility
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.prediction import TaskKind
from dropweights.release.manifest import Code, Granularity, Name, Record, Segmenting, Share, Target
from dropweights.validation import validating

Rate = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=16)]
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Network(Record):
    """One member per rate. A stage has one of `widths` as its channels, and halves the image."""

    architecture: Annotated[Literal["paper-cnn", "convnet", "brunet"], ANY_CASE] = "convnet"
    widths: tuple[PositiveInt, ...] = ()
    depths: tuple[PositiveInt, ...] = ()
    hidden: tuple[PositiveInt, ...] = ()
    rates: tuple[Rate, ...] = Field(min_length=1)
    granularity: Annotated[Granularity, ANY_CASE] = "weight"
    masked_stages: NonNegativeInt = 0
    shared_trunk: bool = False

    @property
    def stages(self) -> int:
        """A U-Net has one per width on the way down, one less on the way up, and its output."""
        return len(self.widths) * (2 if self.architecture == "brunet" else 1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.depths and len(self.depths) != len(self.widths):
            raise ValueError("depths needs one number per width")
        if self.architecture == "brunet":
            if self.hidden or self.depths or not 1 <= self.masked_stages <= self.stages:
                raise ValueError(
                    f"brunet takes masked_stages from 1 to {self.stages}, and no hidden or depths"
                )
        elif not self.hidden or self.masked_stages > self.stages:
            raise ValueError(f"it needs hidden, and at most {self.stages} masked_stages")
        if not any(self.rates):
            raise ValueError("at least one rate must be above 0, or the passes would not differ")
        return self


class Backbone(Record):
    """A `timm` model in place of the stages. `frozen` and `output` may name its modules."""

    name: str
    weights: Path | None = None
    frozen: str = "all"
    output: str | None = None
    pooling: Annotated[Literal["mean", "max"], ANY_CASE] = "mean"
    drop_path: Rate = 0
    standardise: Annotated[Literal["backbone", "data"], ANY_CASE] = "backbone"

    @property
    def middle(self) -> str | None:
        """The last frozen module, if only a part is frozen."""
        return None if self.frozen in ("all", "none") else self.frozen

    @field_validator("name")
    @classmethod
    def _as_timm_lists_it(cls, name: str) -> str:
        return name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")

    @field_validator("frozen")
    @classmethod
    def _in_any_case(cls, frozen: str) -> str:
        if not frozen:
            raise ValueError('give "all", "none" or the name of a layer')
        return frozen.lower() if frozen.lower() in ("all", "none") else frozen


class Augmentation(Record):
    """The largest change of each kind: degrees for rotation, shares for most others.

    `inversion` is the share of images to change.
    """

    flip: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    rotation: float = Field(default=0, ge=0, le=180)
    zoom: Rate = 0
    shift: Rate = 0
    shear: Rate = 0
    gamma: Rate = 0
    brightness: Rate = 0
    warp: Rate = 0
    inversion: Rate = 0
    bias_field: Rate = 0
    local_contrast: float = Field(default=0, ge=0, le=10)
    tone_curve: Rate = 0
    window: Rate = 0
    blur: float = Field(default=0, ge=0, le=1)
    sharpen: float = Field(default=0, ge=0, le=10)
    noise: Rate = 0


class Training(Record):
    epochs: PositiveInt
    batch_size: int = Field(default=32, ge=2)
    optimiser: Annotated[Literal["adamw", "muon"], ANY_CASE] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    schedule: Annotated[Literal["constant", "linear", "plateau"], ANY_CASE] = "linear"
    weight_decay: float = Field(default=0, ge=0)
    label_smoothing: Rate = 0
    class_weights: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(default={})
    site_balance: float = Field(default=0.5, ge=0, le=1)
    group_balance: float = Field(default=0, ge=0, le=1)
    best_by: Annotated[Literal["loss", "accuracy", "last"], ANY_CASE] = "loss"
    seed: NonNegativeInt = 0


class Split(Record):
    """Shares of the training data's groups. Its seed is apart, so that retraining keeps it."""

    validation: Share = 0.1
    validation_site: str | None = None
    calibration: Share = 0.25
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _leaves_some(self) -> Self:
        if self.validation + self.calibration >= 1:
            raise ValueError("validation and calibration leave nothing to train on")
        return self


class Serving(Record):
    """`unfamiliar` is the share of familiar images that the novelty check may flag."""

    passes: int = Field(default=10, ge=2)
    modalities: tuple[str, ...] = ()
    unfamiliar: Share = 0.015

    @field_validator("modalities")
    @classmethod
    def _as_dicom_writes_them(cls, modalities: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(modality.strip().upper() for modality in modalities)


class Segmentation(Segmenting):
    """The first class is the background. An epoch takes `crops` crops from each image.

    `crop` is the side of a square or cube, or the length along each axis.
    """

    classes: tuple[str, ...] = Field(min_length=2, max_length=256)
    crop: Side | tuple[Side, ...] = 96
    crops: PositiveInt = 8
    dice_weight: float = Field(default=1, ge=0)

    def crop_shape(self, axes: int) -> tuple[int, ...]:
        return (self.crop,) * axes if isinstance(self.crop, int) else self.crop


class Recipe(Record):
    name: Name
    task: Annotated[TaskKind, ANY_CASE] = "classification"
    input: Preprocessing
    backbone: Backbone | None = None
    network: Network
    augmentation: Augmentation = Augmentation()
    training: Training
    split: Split = Split()
    serving: Serving = Serving()
    eligibility: Eligibility = Eligibility()
    referral: Target = Target()
    segmentation: Segmentation | None = None
    class_codes: dict[str, Code] = Field(default={})

    def target(self, classes: Sequence[str]) -> Target:
        """`referral` for data with these classes, where waiving another class's cap is no error."""
        names = {fold(name): name for name in classes}
        caps = {
            names.get(fold(name), name): cap
            for name, cap in self.referral.miss_caps.items()
            if cap or fold(name) in names
        }
        return self.referral.model_copy(update={"miss_caps": caps})

    def codes(self, classes: Sequence[str]) -> dict[str, Code]:
        """The `class_codes` of these classes."""
        codes = {fold(name): code for name, code in self.class_codes.items()}
        return {name: codes[fold(name)] for name in classes if fold(name) in codes}

    @property
    def segmenting(self) -> Segmenting | None:
        """The part of `segmentation` that a release records."""
        settings = self.segmentation
        return settings and Segmenting(overlap=settings.overlap, dice_floor=settings.dice_floor)

    def card_notes(self, notes: str) -> str:
        """The user's `notes`, after what the model card must say about this recipe."""
        weights = self.training.class_weights
        if not weights:
            return notes
        listed = ", ".join(f"{name} {weight:g}" for name, weight in weights.items())
        return (
            f"## Class weights\n\nTraining weighted the classes ({listed}). That skews the "
            "probabilities towards the heavier classes, and a temperature does not undo it: "
            f"do not read them as the chance of each class.\n\n{notes}"
        )

    @model_validator(mode="before")
    @classmethod
    def _segmentation_names_the_task(cls, content: Any) -> Any:
        segments = isinstance(content, dict) and content.get("segmentation")
        return {"task": "segmentation"} | content if segments else content

    @model_validator(mode="after")
    def _has_one_trunk(self) -> Self:
        network = self.network
        if not self.backbone and not network.widths:
            raise ValueError("it needs network.widths, or a [backbone]")
        if self.backbone and (network.widths or network.architecture != "convnet"):
            raise ValueError("a [backbone] takes the place of network.architecture and widths")
        if self.backbone and self.input.intensity:
            raise ValueError("a [backbone] scales its own input, and takes no input.intensity")
        return self

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        tiled, unet = self.input.tiled, self.network.architecture == "brunet"
        if not tiled == unet == bool(self.segmentation) == (self.task == "segmentation"):
            raise ValueError(
                "segmentation needs a [segmentation] table, the architecture brunet and a tiled "
                "input rule such as robust-tile-2, and no other task takes any of them"
            )
        if self.segmentation:
            step, tile = 2 ** (len(self.network.widths) - 1), self.input.shape[1:]
            crop = self.segmentation.crop_shape(len(tile))
            if len(crop) != len(tile):
                raise ValueError(f"crop must be one number, or {len(tile)} of them")
            if any(n % step for n in (*tile, *crop, self.segmentation.overlap)):
                raise ValueError(f"size, crop and overlap must be multiples of {step}")
            if 2 * self.segmentation.overlap > min(tile):
                raise ValueError("overlap must be at most half of size")
        return self

    def changed(self, section: str, **values: object) -> "Recipe":
        """A copy with other values in one section; a value of None changes nothing."""
        content = self.model_dump(exclude_unset=True)
        given = {key: value for key, value in values.items() if value is not None}
        content[section] = (content.get(section) or {}) | given
        with validating("the recipe"):
            return Recipe.model_validate(content)


def load_recipe(source: str | Path) -> Recipe:
    """A built-in recipe by name, a TOML file, or a run's `run.json`.

    A path in the file starts from the file's folder.
    """
    folder = files("dropweights_export") / "recipes"
    built_in = {it.name[:-5]: it for it in folder.iterdir() if it.name.endswith(".toml")}
    file = built_in.get(str(source), Path(source))
    if not file.is_file():
        raise InputError(
            f"there is no recipe {str(source)!r}; give a TOML file "
            f"or one of: {', '.join(sorted(built_in))}"
        )
    try:
        text = file.read_text(encoding="utf-8-sig")
        content = json.loads(text)["recipe"] if file.name == "run.json" else tomllib.loads(text)
    except (ValueError, KeyError, TypeError) as error:
        kind = "a training run's record" if file.name == "run.json" else "TOML in UTF-8"
        raise InputError(f"the recipe {source} is not {kind}: {error}") from None
    with validating(f"the recipe {source}"):
        recipe = Recipe.model_validate(content)
    if recipe.backbone and recipe.backbone.weights:
        weights = Path(str(file)).parent / recipe.backbone.weights.expanduser()
        return recipe.changed("backbone", weights=weights.resolve())
    return recipe
