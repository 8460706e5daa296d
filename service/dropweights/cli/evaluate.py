"""`dropweights evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli import options
from dropweights.cli.labelled import read_split
from dropweights.errors import InputError, printable

Split = Annotated[
    str | None,
    typer.Option(help="The split to evaluate.", show_default="test, or all undivided data"),
]
Report = Annotated[
    Path | None, typer.Option(dir_okay=False, help="Also write an HTML report to this file.")
]
ShowImages = Annotated[
    bool,
    typer.Option(
        "--show-images", help="Put the images of a segmentation's cases in the report, too."
    ),
]


def evaluate(
    model: options.Model,
    data: options.Data,
    split: Split = None,
    version: options.Version = None,
    repository: options.Repository = None,
    json: options.Json = False,
    report: Report = None,
    show_images: ShowImages = False,
) -> None:
    """Measure a model on labelled images, and test whether its certificate holds.

    Exits with status 1, after the results, if any image could not be read.
    """
    from dropweights.evaluation.classification import analyse
    from dropweights.evaluation.mask_comparison import score_masks
    from dropweights.evaluation.report import terminal
    from dropweights.evaluation.report.verdict import AnyResults
    from dropweights.evaluation.results import MaskResults
    from dropweights.evaluation.scoring import score
    from dropweights.evaluation.segmentation import analyse_masks, case_panels
    from dropweights.predictor import Predictor

    if report:
        if report.is_file() and report.suffix.lower() not in {".html", ".htm"}:
            raise InputError(
                f"{report} exists and is not an .html file; give --report another name"
            )
        report.parent.mkdir(parents=True, exist_ok=True)
    predictor = Predictor(model, version=version, repository=repository)
    manifest, root = predictor.manifest, data if data.is_dir() else data.parent
    if show_images and not (report and manifest.preprocessing.tiled):
        raise InputError("--show-images needs --report and a model that segments")
    examples = read_split(data, manifest.task.kind, split, default="test")
    results: AnyResults
    if manifest.preprocessing.tiled:
        masks = score_masks(predictor, examples)
        results = analyse_masks(manifest, masks, root)
    else:
        predictor.task.labelled(examples)
        results = analyse(manifest, score(predictor, examples), root)

    # The report comes first, so that neither a closed pipe nor a full disk loses both outputs.
    try:
        if report:
            from dropweights.evaluation.report.page import render

            panels = None
            if isinstance(results, MaskResults):
                panels = case_panels(predictor, masks, root, show_images)
            report.write_text(render(results, panels), encoding="utf-8")
            typer.echo(f"Wrote {printable(report)}.", err=True)
    finally:
        if json:
            typer.echo(terminal.as_json(results))
        else:
            terminal.show(results)
    if results.unreadable:
        total = len(results.unreadable) + results.images
        raise InputError(
            f"{len(results.unreadable)} of {total} images could not be read, and the results "
            "leave them out; mend or remove the listed files"
        )
