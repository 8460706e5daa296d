"""`dropweights evaluate`."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from dropweights.cli import options
from dropweights.cli.labelled import read_split
from dropweights.errors import InputError, printable

Split = Annotated[
    str | None,
    typer.Option(
        help="The split of the data to evaluate on.",
        show_default="test, or every image if the data has no splits",
    ),
]
By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN",
        help="Also test each subgroup of this manifest column, such as sex, age or site. "
        "Repeat it for more columns.",
    ),
]
Against = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="Compare with another model on the same patients. Give its name in the repository, "
        "or the folder of one of its versions.",
    ),
]
Report = Annotated[
    Path | None, typer.Option(dir_okay=False, help="Also write an HTML report to this file.")
]
Cases = Annotated[
    Path | None,
    typer.Option(dir_okay=False, help="Also write a CSV table with a row per image to this file."),
]
ShowImages = Annotated[
    bool,
    typer.Option(
        "--show-images",
        help="Show the source images of a segmentation's best and worst cases in the report.",
    ),
]


def evaluate(
    model: options.Model,
    data: options.Data,
    split: Split = None,
    version: options.Version = None,
    repository: options.Repository = None,
    by: By = None,
    against: Against = None,
    json: options.Json = False,
    report: Report = None,
    cases: Cases = None,
    show_images: ShowImages = False,
) -> None:
    """Measure a model on labelled images, and test whether its certificate holds.

    If any image cannot be read, the results are still given and the exit status is 1.
    """
    from dropweights.datasets.names import fold
    from dropweights.evaluation.evaluators import check_comparable, evaluator_of
    from dropweights.evaluation.levels import read_levels
    from dropweights.evaluation.report import files, terminal
    from dropweights.evaluation.report.case_table import case_table
    from dropweights.predictor import Predictor

    if report and cases and report.resolve() == cases.resolve():
        raise InputError(f"--report and --cases both name {report}; give each its own file")
    if report:
        files.prepare_page(report)
    if cases:
        files.prepare_case_table(cases)
    predictor = Predictor(model, version=version, repository=repository)
    evaluator, root = evaluator_of(predictor.manifest), data if data.is_dir() else data.parent
    if show_images and not (report and evaluator.panels):
        raise InputError("--show-images needs --report and a segmentation model")
    if other := Predictor(against, repository=repository) if against else None:
        check_comparable(predictor.manifest, other.manifest)
    examples = read_split(data, predictor.manifest.task.kind, split, default="test")
    levels = {fold(column): read_levels(examples, column) for column in by or ()}

    scored = evaluator.score(predictor, examples)
    theirs = evaluator.score(other, examples) if other else None
    view = evaluator.present(scored, root, levels, theirs)
    unreadable = view.results.unreadable

    def page() -> str:
        from dropweights.evaluation.report.page import render

        draw = evaluator.panels
        return render(view, draw(predictor, scored, root, show_images) if draw else None)

    def table() -> str:
        return case_table(scored, evaluator.columns(scored), root, levels, unreadable)

    def write(path: Path | None, content: Callable[[], str]) -> None:
        if path:
            files.write_whole(path, content())
            typer.echo(f"Wrote {printable(path)}.", err=True)

    # These run last to first, and each runs even if a full disk or a closed pipe fails another.
    with ExitStack() as outputs:
        outputs.callback(
            lambda: typer.echo(terminal.as_json(view)) if json else terminal.show(view)
        )
        outputs.callback(write, cases, table)
        outputs.callback(write, report, page)
    if unreadable:
        raise InputError(
            f"{len(unreadable)} of {len(examples)} images could not be read, and the results "
            "leave them out; repair or remove the listed files"
        )
