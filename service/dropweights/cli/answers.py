"""Showing answers: a table for people, JSON lines for programs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from dropweights.errors import DropweightsError, printable
from dropweights.prediction import Prediction

Answer = tuple[str, Prediction | DropweightsError, *tuple[Path, ...]]
"""An image's name, its answer, and any files that were written for it."""
Answers = Iterable[Answer]


def print_json(answers: Answers) -> bool:
    """Print each answer as it comes, and return whether none was an error."""
    from pydantic_core import to_json

    good, stdout = True, typer.get_binary_stream("stdout")
    for name, answer, *written in answers:
        line: dict[str, Any] = {"file": _encodable(name)}
        if isinstance(answer, Prediction):
            line |= answer.json_form()
            if written:
                line["outputs"] = {it.name.split(".")[-2]: _encodable(it) for it in written}
        else:
            line["error"], good = str(answer), False
        stdout.write(to_json(line, inf_nan_mode="null") + b"\n")
        stdout.flush()
    return good


def print_table(answers: Answers) -> bool:
    """Print the answers and their certificate, and return whether none was an error."""
    rows: list[list[str]] = []
    last, failed = None, 0
    for name, answer, *written in answers:
        if isinstance(answer, Prediction):
            cells = {"image": name} | _cells(answer)
            if written:
                cells["written"] = _braced(written)
            rows = rows or [list(cells)]
            rows.append([printable(cell) for cell in cells.values()])
            last = answer
        else:
            typer.echo(printable(f"error: {name}: {answer}"), err=True)
            failed += 1
    if last:
        # Plain padding: Rich lays a table out more slowly than the model answers.
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        typer.secho(lines[0], bold=True)
        typer.echo("\n".join([*lines[1:], "", *map(printable, _footer(last))]))
        if last.segmentation:
            typer.echo("The score is 1 − the Dice that the model expects its mask to have.")
        if last.certificate.demonstration:
            typer.echo("This release is a demonstration: that says nothing about your patients.")
        typer.echo("Research software, not a medical device. Accepted images still need a reader.")
        if failed:  # Their errors may have scrolled away.
            total = failed + len(rows) - 1
            typer.echo(f"error: {failed:,} of {total:,} images failed; see above", err=True)
    return not failed


def _cells(answer: Prediction) -> dict[str, str]:
    """By heading. Means over pixels are small, so they get another decimal."""
    unsure, cells = answer.uncertainty, {"label": answer.label}
    if found := answer.segmentation:
        cells["size"] = "{1}×{0}".format(*found.mask.shape)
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


def _braced(files: list[Path]) -> str:
    """Files of one stem as a shell would abbreviate them: `out/a.{mask.png,maps.npz}`."""
    stems, kinds, suffixes = zip(*(str(file).rsplit(".", 2) for file in files), strict=True)
    endings = ",".join(map(".".join, zip(kinds, suffixes, strict=True)))
    return f"{stems[0]}.{{{endings}}}" if len(files) > 1 else str(files[0])


def _encodable(name: str | Path) -> str:
    """A name that is not valid Unicode cannot be written as JSON."""
    return str(name).encode(errors="backslashreplace").decode()


def _footer(answer: Prediction) -> list[str]:
    stated, model = answer.certificate, f"{answer.model} v{answer.version}"
    first = (
        f"{model}: with {stated.claim(per_finding=bool(answer.findings))} "
        f"({stated.cases} cases from {stated.calibration_set})."
        if stated.certified
        else f"{model} has no certified threshold, so it refers every image."
    )
    return [first, *stated.terms()]
