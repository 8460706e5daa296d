"""`dropweights import-onnx`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dropweights.cli import options, target
from dropweights.cli.messages import announce_release, report_skip
from dropweights.errors import InputError, printable


def _option(text: str, default: str | bool = False, metavar: str | None = None) -> Any:
    return typer.Option(help=text, show_default=default, metavar=metavar)


def import_onnx(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help="ONNX files, one for each member.")],
    name: Annotated[str, _option("The model's name.")],
    classes: Annotated[str, _option("The classes, in the order of the outputs.", metavar="A,B")],
    held_out: Annotated[Path, _option("Labelled images of patients that no member has seen.")],
    to: options.To,
    size: Annotated[
        str | None, _option("The input's side, or each of its 2 or 3 sides.", "the file's", "N,...")
    ] = None,
    mean: Annotated[
        str | None, _option("Subtracted from pixels of 0 to 1, by channel.", metavar="X,...")
    ] = None,
    std: Annotated[str | None, _option("What they are then divided by.", metavar="X,...")] = None,
    intensity: Annotated[
        str | None,
        _option(
            "The network's own scaling of values: display, z-score, none, range=LOW,HIGH or "
            "percentiles=LOW,HIGH.",
            "the built-in contrast stretch",
        ),
    ] = None,
    fit: Annotated[
        Literal["squash", "pad", "crop", "unscaled"] | None,
        _option("The network's own way to bring an image to its size.", "squash"),
    ] = None,
    spacing: Annotated[
        str | None,
        _option("A 3D network's voxel size in mm, along each of its axes.", metavar="X,Y,Z"),
    ] = None,
    orientation: Annotated[
        str | None,
        _option("The side of the patient towards which each of those axes runs.", metavar="RAS"),
    ] = None,
    settings: Annotated[
        Path | None,
        _option("A TOML file with the tables preprocessing, segmentation and class_codes."),
    ] = None,
    held_out_split: Annotated[
        list[str] | None, _option("A split of --held-out to use. Repeatable.")
    ] = None,
    trained_on: Annotated[
        Path | None, _option("Every image that a member was trained or chosen on.")
    ] = None,
    trained_on_split: Annotated[
        list[str] | None, _option("A split of --trained-on to use. Repeatable.")
    ] = None,
    task: Annotated[
        Literal["classification", "multi-label", "segmentation"] | None,
        _option("What the network does.", "judged by its output"),
    ] = None,
    output: Annotated[str | None, _option("The value that holds the logits.", "its output")] = None,
    layer: Annotated[
        list[str] | None,
        _option("A layer to mask, by node or weight name. Repeatable.", "the last layer"),
    ] = None,
    rate: Annotated[
        str, _option("The share of weights to drop, or one per file; 0 drops none.", True, "X,...")
    ] = "0.1",
    granularity: Annotated[
        Literal["weight", "input"],
        _option("Drop single weights, or inputs as in MC-Dropout.", True),
    ] = "weight",
    passes: Annotated[
        int | None, typer.Option(min=2, max=1000, help="Passes per member, T.", show_default="10")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the masks.")] = 0,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"],
        _option("fp16 is for GPUs, int8 for deep networks on CPUs.", True),
    ] = "fp32",
    notes: Annotated[
        Path | None, _option("Markdown for the model card, on the data and its limits.")
    ] = None,
    alpha: target.Alpha = None,
    confidence: target.Confidence = None,
    miss_cap: target.MissCap = None,
    sensitivity: target.Sensitivity = None,
    prevalence: target.Prevalence = None,
    set_level: target.SetLevel = None,
    max_coverage: target.MaxCoverage = None,
    measure: target.Measure = None,
    cost: target.Cost = None,
    eligibility: target.Eligibility = None,
    independent: target.Independent = False,
    set_name: target.SetName = "held-out data",
) -> None:
    """Certify networks from plain ONNX files, and write them as a model's next version."""
    from dropweights.calibration.onnx_import import release
    from dropweights.calibration.onnx_import.ensemble import Ensemble
    from dropweights.calibration.outside_data import divide, read_data
    from dropweights.calibration.outside_network import describe_network, input_scaling
    from dropweights.calibration.site_data import request
    from dropweights.release.manifest import Target
    from dropweights.validation import read_toml, validating

    with validating(f"the file {settings}"):
        stated = release.Settings.model_validate(read_toml(settings) if settings else {})
    names, rates = [it.strip() for it in classes.split(",")], _numbers(rate, "--rate") or []
    if len(rates) not in (1, len(files)) or not all(0 <= it < 1 for it in rates):
        raise InputError("--rate needs one number from 0 to below 1, or one for each file")
    if trained_on_split and not trained_on:
        raise InputError("--trained-on-split needs --trained-on, the data that has this split")
    means, stds = _numbers(mean, "--mean"), _numbers(std, "--std")
    sides = _numbers(size and size.lower().replace("x", ","), "--size", int) or []
    flags = {
        "intensity": intensity and _intensity(intensity),
        "fit": fit,
        "spacing": _numbers(spacing, "--spacing"),
        "orientation": orientation and orientation.strip().upper(),
    }
    own = (stated.preprocessing or {}) | {key: value for key, value in flags.items() if value}

    members = release.open_members(files, sides, len(means or [0]), output)
    kind, (channels, *shape) = task or release.likely_task(members[0], len(names)), members[0].shape
    tiled = kind == "segmentation"
    scaling = input_scaling(
        shape, means, stds, own or stated.preprocessing, tiled=tiled, channels=channels
    )
    rates *= len(files) // len(rates)
    release.check_members(members, kind, len(names), scaling.rule)
    ensemble = Ensemble(members, scaling, kind, layer or [], rates, granularity)

    unseen = read_data([held_out, *(held_out_split or [])], kind, "--held-out-split", report_skip)
    wanted = target.read_target(context.params, names[tiled:], Target())
    draft = describe_network(
        kind,
        scaling.rule,
        ensemble.masked_layers,
        stated.segmentation,
        passes,
        precision,
        name=name,
        classes=names,
        class_codes=stated.class_codes,
        eligibility=target.read_eligibility(eligibility),
        members=len(files),
        mask_seed=seed,
        notes=target.read_notes(notes),
        certificate=request(unseen, wanted, set_name, independent, "--independent"),
    )
    trained = []
    if trained_on:
        given: list[str | Path] = [trained_on, *(trained_on_split or [])]
        trained = read_data(given, kind, "--trained-on-split", report_skip)
    else:
        typer.echo(_UNCHECKED, err=True)
    for path, layers in zip(files, ensemble.layers, strict=True):
        masked = ", ".join(it.label for it in layers)
        typer.echo(printable(f"Importing {path} for {kind}, with masks on {masked}."), err=True)
    if not scaling.rule.intensity:
        typer.echo(_STRETCHED, err=True)
    announce_release(release.release_ensemble(ensemble, draft, divide(trained, unseen, draft), to))


_UNCHECKED = "Without --trained-on, nothing checks that the held-out images are new to the network."
_STRETCHED = (
    "Each image's contrast will be stretched. To keep the scaling that the network was trained "
    "with, pass --intensity."
)


def _numbers(text: str | None, option: str, kind: type = float) -> list[Any] | None:
    try:
        return None if text is None else [kind(it) for it in text.strip("[]() ").split(",")]
    except ValueError:
        raise InputError(f"{option}: {text!r} is not a number, or numbers between commas") from None


def _intensity(text: str) -> dict[str, Any]:
    from dropweights.calibration.outside_network import AS_DISPLAYED

    scale, _, bounds = text.strip().lower().partition("=")
    match scale, _numbers(bounds or None, "--intensity"):
        case "display", None:
            return AS_DISPLAYED
        case (("z-score" | "none"), None):
            return {"scale": scale}
        case (("range" | "percentiles"), [low, high]):
            return {"scale": scale, "low": low, "high": high}
    raise InputError(
        f"--intensity: {text!r} is not display, z-score, none, range=LOW,HIGH or "
        "percentiles=LOW,HIGH"
    )
