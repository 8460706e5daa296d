"""`dropweights train`, `export` and `explain`: the commands that need PyTorch."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from dropweights.cli import options, target
from dropweights.cli.messages import announce_release, report_skip
from dropweights.cli.pictures import write_picture
from dropweights.errors import InputError, printable


def train(
    context: typer.Context,
    recipe: Annotated[
        str, typer.Argument(help="A built-in recipe's name, a TOML file, or a run's run.json.")
    ],
    data: options.Data,
    out: Annotated[
        Path, typer.Option(help="The folder to write the run to. An unfinished run is resumed.")
    ],
    parent: Annotated[
        Path | None,
        typer.Option("--from", help="Fine-tune: start from the weights of this training run."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="How many epochs to train.", show_default="the recipe's")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(help="The seed for weights, batches and masks.", show_default="the recipe's"),
    ] = None,
    validation_site: Annotated[
        str | None,
        typer.Option(help="Leave this value of the `site` column out, and validate on it."),
    ] = None,
    device: Annotated[
        str, typer.Option(help="Where to train: cpu, cuda or cuda:N. auto prefers a GPU.")
    ] = "auto",
    miss_cap: target.MissCap = None,
) -> None:
    """Train an ensemble on labelled images, or fine-tune one."""
    _require_pytorch()
    from dropweights.datasets.examples import read_examples
    from dropweights_export.recipes.schema import load_recipe

    chosen = load_recipe(recipe).changed("training", epochs=epochs, seed=seed)
    chosen = chosen.changed("split", validation_site=validation_site)
    examples = read_examples(data, report_skip, chosen.task)

    # Only now, so that a fault in the recipe or the data is reported without waiting for PyTorch.
    from dropweights_export.training import loop
    from dropweights_export.training.partition import objective_for
    from dropweights_export.training.progress import showing

    if miss_cap:
        classes = objective_for(examples, chosen).classes
        wanted = target.read_target(context.params, classes, chosen.referral)
        chosen = chosen.changed("referral", miss_caps=wanted.miss_caps)

    def warn(text: str) -> None:
        typer.echo(printable(f"Warning: {text}"), err=True)

    with showing(chosen.training.epochs) as show:
        run = loop.train(
            chosen, data, examples, out, show, on_warning=warn, parent=parent, device=device
        )
    best = run.history[run.best_epoch]
    typer.echo(
        f"Kept epoch {run.best_epoch + 1}, with validation accuracy "
        f"{best.validation_accuracy:.3f}. "
        f"Next: dropweights export {printable(shlex.quote(str(out)))} --to REPOSITORY"
    )


def export(
    context: typer.Context,
    runs: Annotated[
        list[Path],
        typer.Argument(help="A training run's folder. Several runs on the same data are joined."),
    ],
    to: options.To,
    name: Annotated[
        str | None, typer.Option(help="The model's name.", show_default="the recipe's")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Where the run's images are now, if they have moved.")
    ] = None,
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
    alpha: target.Alpha = None,
    confidence: target.Confidence = None,
    miss_cap: target.MissCap = None,
    sensitivity: target.Sensitivity = None,
    prevalence: target.Prevalence = None,
    set_level: target.SetLevel = None,
    max_coverage: target.MaxCoverage = None,
    measure: target.Measure = None,
    cost: target.Cost = None,
) -> None:
    """Certify a training run, and write it as the next version of its model."""
    _require_pytorch()
    from dropweights_export import run_export
    from dropweights_export.training.run import read_run

    record = read_run(runs[0])
    wanted = target.read_target(context.params, record.classes, record.recipe.referral)
    announce_release(
        run_export.export(
            runs[0],
            to,
            others=runs[1:],
            data=data,
            name=name,
            notes=target.read_notes(notes),
            demonstration=demonstration,
            precision=precision,
            target=wanted,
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
            min=2,
            max=1000,
            help="How many masks to draw for each member.",
            show_default="the recipe's, at most 10",
        ),
    ] = None,
    frame: options.Frame = None,
) -> None:
    """Draw saliency maps, their spread, and each class's predictive distribution."""
    _require_pytorch("captum")
    output = output or Path(f"{file.stem}.saliency.png")
    if output.suffix.lower() != ".png":
        raise InputError(f"the panel is a PNG; give --output a .png name, not {output.name}")
    from dropweights.segmentation.output_folder import stamp_of
    from dropweights_export.saliency import explanation
    from dropweights_export.saliency.panel import draw_panel

    found = explanation.explain(run, file, label=label, frame=frame, passes=passes)
    write_picture(output, draw_panel(found), file, b"dwSL", stamp_of(file, frame or 0).encode())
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
