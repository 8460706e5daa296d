"""Choosing the labelled images that a command works on."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from dropweights.cli.messages import report_skip
from dropweights.errors import printable

if TYPE_CHECKING:
    from dropweights.datasets.examples import Example
    from dropweights.prediction import TaskKind


def read_split(data: Path, task: "TaskKind", split: str | None, default: str) -> list["Example"]:
    """One split's examples. Whatever is left out is named on standard error."""
    from dropweights.datasets.examples import read_examples, select_split

    examples = read_examples(data, report_skip, task)
    chosen = select_split(examples, split, default)
    sizes = Counter(example.split for example in examples)
    if len(sizes) > 1:
        named = {name: f"{name} ({size:,})" for name, size in sizes.most_common()}
        used = named.pop(chosen[0].split)
        line = f"Using the split {used}, and leaving out {', '.join(named.values())}."
        typer.echo(printable(line), err=True)
    return chosen
