"""`dropweights train`, `export` and `explain`: the commands that need PyTorch."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from dropweights.cli import options
from dropweights.cli.messages import announce_release, report_skip
from dropweights.errors import InputError, printable


def train(
    recipe: Annotated[str, typer.Argument(help="A built-in recipe's name, or a TOML file.")],
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The run's folder. An unfinished run is resumed.")],
    epochs: Annotated[int | None, typer.Option(help="Instead of the recipe's epochs.")] = None,
    seed: Annotated[int | None, typer.Option(help="Instead of the recipe's seed.")] = None,
) -> None:
    """Train an ensemble."""
    _require_pytorch()
    from dropweights.datasets.examples import read_examples
    from dropweights_export.recipes.schema import load_recipe

    chosen = load_recipe(recipe).changed("training", epochs=epochs, seed=seed)
    examples = read_examples(data, report_skip, chosen.task)

    # Only now, so that a fault in the recipe or the data is reported without waiting for PyTorch.
    from dropweights_export.training import loop
    from dropweights_export.training.progress import showing

    with showing(chosen.training.epochs) as show:
        run = loop.train(chosen, data, examples, out, show)
    best = run.history[run.best_epoch]
    typer.echo(
        f"Kept epoch {run.best_epoch + 1}, with validation accuracy "
        f"{best.validation_accuracy:.3f}. "
        f"Next: dropweights export {printable(shlex.quote(str(out)))} --to REPOSITORY"
    )


def export(
    run: Annotated[Path, typer.Argument(help="A training run's folder.")],
    to: options.To,
    name: Annotated[
        str | None, typer.Option(help="The model's name.", show_default="the recipe's")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The run's data, if it has moved.")] = None,
    notes: Annotated[
        Path | None, typer.Option(help="Markdown for the model card, on the data and its limits.")
    ] = None,
    demonstration: Annotated[
        bool, typer.Option("--demonstration", help="Mark every answer as a demonstration.")
    ] = False,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"],
        typer.Option(
            case_sensitive=False, help="fp16 is for GPUs, int8 for deep networks on CPUs."
        ),
    ] = "fp32",
) -> None:
    """Write a run as the next, calibrated, version of a release."""
    _require_pytorch()
    from dropweights_export import run_export

    try:
        text = notes.read_text(encoding="utf-8-sig") if notes else ""
    except UnicodeDecodeError:
        raise InputError(f"{notes} is not UTF-8 text; save it as that") from None
    announce_release(
        run_export.export(
            run,
            to,
            data=data,
            name=name,
            notes=text,
            demonstration=demonstration,
            precision=precision,
        )
    )


def explain(
    run: Annotated[Path, typer.Argument(help="A classifier's training run.")],
    file: Annotated[Path, typer.Argument(help="A DICOM, PNG, JPEG, TIFF or BMP file.")],
    output: Annotated[
        Path | None, typer.Option(help="The PNG file to write.", show_default="STEM.saliency.png")
    ] = None,
    label: Annotated[
        str | None,
        typer.Option("--class", help="The class to explain.", show_default="the likeliest"),
    ] = None,
    passes: Annotated[
        int | None,
        typer.Option(
            min=2, max=1000, help="Masks per member.", show_default="the recipe's, at most 10"
        ),
    ] = None,
    frame: options.Frame = None,
) -> None:
    """Draw saliency maps, their spread, and each class's predictive distribution."""
    _require_pytorch("captum")
    output = output or Path(f"{file.stem}.saliency.png")
    if output.suffix.lower() != ".png":
        raise InputError(f"the panel is a PNG; give --output a .png name, not {output.name}")
    if output.exists() and file.exists() and output.samefile(file):
        raise InputError(f"--output would overwrite {file}; give it another name")
    from dropweights_export.saliency import explanation
    from dropweights_export.saliency.panel import draw_panel

    found = explanation.explain(run, file, label=label, frame=frame, passes=passes)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(draw_panel(found))
    chosen = found.samples[..., found.target]
    typer.echo(
        printable(
            f"Wrote {output}, for {found.classes[found.target]}: "
            f"probability {chosen.mean():.2f} ± {chosen.std():.2f} before calibration."
        )
    )
    for method, result in found.maps.items():
        if isinstance(result, str):
            typer.echo(f"{method} does not apply: {result}.")


def _require_pytorch(*more: str) -> None:
    if not all(map(find_spec, ("torch", "onnxscript", "safetensors", *more))):
        raise InputError("this command needs PyTorch; in a checkout, run: pip install '.[train]'")
