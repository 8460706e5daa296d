"""Showing answers: a table for people, JSON lines for programs."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from dropweights.errors import DropweightsError, printable
from dropweights.prediction import Prediction

Name = str | tuple[str, int]
"""A file or a series' folder, or a file and one of its frames."""
Answer = tuple[Name, Prediction | DropweightsError, *tuple[dict[str, Path], ...]]
"""An image's name, its answer, and any files that were written for it, by kind."""
Answers = Iterable[Answer]


def print_json(answers: Answers) -> bool:
    """Print each answer as it comes, and return whether none was an error."""
    from pydantic_core import to_json

    from dropweights.segmentation.output_folder import encodable

    good, stdout = True, typer.get_binary_stream("stdout")
    for name, answer, *written in answers:
        line: dict[str, Any] = _named(name, "file")
        line["file"] = encodable(line["file"])
        if isinstance(answer, Prediction):
            line |= answer.json_form()
            if written:
                line["outputs"] = {kind: encodable(path) for kind, path in written[0].items()}
        else:
            line["error"], good = str(answer), False
        stdout.write(to_json(line, inf_nan_mode="null") + b"\n")
        stdout.flush()
    return good


def print_table(answers: Answers) -> bool:
    """Print the answers and their certificate, and return whether none was an error.

    If the run is interrupted or fails, the answers that were finished are still printed.
    """
    rows: list[dict[str, str]] = []
    last, failed = None, 0
    try:
        for name, answer, *written in answers:
            if isinstance(answer, Prediction):
                files = {"written": _braced(written[0])} if written else {}
                last = answer
                names = {key: str(it) for key, it in _named(name, "image").items()}
                names |= {"series": str(answer.series)} if answer.series not in (None, name) else {}
                rows.append(names | _cells(answer) | files)
            else:
                where = ", frame ".join(map(str, _named(name, "").values()))
                typer.echo(printable(f"error: {where}: {answer}"), err=True)
                failed += 1
    finally:
        if last and rows:
            _print_rows(rows, last)
    if rows and failed:  # Their errors may have scrolled away.
        typer.echo(
            f"error: {failed:,} of {failed + len(rows):,} images failed; see above", err=True
        )
    return not failed


def _named(name: Name, key: str) -> dict[str, Any]:
    return {key: name} if isinstance(name, str) else {key: name[0], "frame": name[1]}


def _print_rows(rows: list[dict[str, str]], last: Prediction) -> None:
    # A server may change versions during a run, and a later one can have another column.
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = [headings, *([printable(row.get(it, "")) for it in headings] for row in rows)]
    # Plain padding: Rich lays a table out more slowly than the model answers.
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    typer.secho(lines[0], bold=True)
    typer.echo("\n".join([*lines[1:], "", *map(printable, _footer(last))]))
    if last.segmentation:
        typer.echo("The score is 1 − the Dice that the model expects its mask to have.")
    if level := last.certificate.set_level:
        typer.echo(f"On average, the set holds the true class for {100 * level:g}% of each class.")
    if last.certificate.demonstration:
        typer.echo("This release is a demonstration: that says nothing about your patients.")
    typer.echo("Research software, not a medical device. Accepted images still need a reader.")


def _cells(answer: Prediction) -> dict[str, str]:
    """By heading. Means over pixels are small, so they get another decimal."""
    unsure, cells = answer.uncertainty, {"label": answer.label}
    if answer.slices:
        labels = Counter(it.label for it in answer.slices if it.failed_rule != "blank")
        cells["slices"] = ", ".join(f"{count} {label}" for label, count in labels.most_common())
    for name, volume in (answer.volumes_ml or {}).items():
        bounded = volume.low is not None and volume.high is not None
        interval = f" ({volume.low:.2f}–{volume.high:.2f})" if bounded else ""
        cells[f"{name} (ml)"] = f"{volume.value:.2f}{interval}"
    if found := answer.segmentation:
        cells["size"] = "×".join(map(str, reversed(found.mask.shape)))
        cells["foreground"] = f"{(found.mask > 0).mean():.1%}"
        cells["score"] = f"{found.score:.3f}"
    elif answer.findings:
        unsure_of = [name for name, it in answer.findings.items() if it.reasons]
        cells["findings referred"] = "|".join(unsure_of) or "none"
    else:
        cells["p"] = f"{answer.probabilities[answer.label]:.3f}"
        cells["entropy"] = f"{unsure.entropy:.3f}"
    if answer.prediction_set is not None:
        cells["set"] = "|".join(answer.prediction_set) or "empty"
    reasons = ", ".join(answer.reasons).replace("ineligible", f"ineligible ({answer.failed_rule})")
    style = ".4f" if found else ".3f"
    return cells | {
        "aleatoric": format(unsure.aleatoric, style),
        "epistemic": format(unsure.epistemic, style),
        "MI (jk)": format(unsure.mutual_information_jackknife, style),
        "novelty": f"{answer.novelty:.2f}",
        "decision": f"refer: {reasons}" if reasons else answer.decision,
    }


def _braced(files: dict[str, Path]) -> str:
    """Files of one stem as a shell would abbreviate them: `out/a.{mask.png,answer.json}`."""
    stem = str(files["answer"]).removesuffix("answer.json")
    return f"{stem}{{{','.join(str(path).removeprefix(stem) for path in files.values())}}}"


def _footer(answer: Prediction) -> list[str]:
    stated, model = answer.certificate, f"{answer.model} v{answer.version}"
    if stated.per_series and not stated.certified:
        return [f"{model} has no certificate for whole series, so it refers every one."]
    first = (
        f"{model}: with {stated.claim(per_finding=bool(answer.findings))} "
        f"({stated.cases} cases from {stated.calibration_set})."
        if stated.certified
        else f"{model} has no certified threshold, so it refers every image."
    )
    return [first, *stated.terms()]
