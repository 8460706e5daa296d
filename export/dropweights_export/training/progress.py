"""What a terminal shows of a run while it trains."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from dropweights.datasets.names import listed
from dropweights_export.training.run import Run


@contextmanager
def showing(epochs: int) -> Iterator[Callable[[Run, float], None]]:
    """An `on_progress` that writes to standard error: the data, a bar, and a line per epoch."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("training", total=epochs)
        shown: int | None = None

        def show(run: Run, done: float) -> None:
            nonlocal shown
            progress.update(bar, completed=done)
            if shown is None:
                console.print(_summary(run))
            if run.history and len(run.history) != shown:
                last = run.history[-1]
                console.print(
                    f"epoch {len(run.history)}/{epochs}: loss {last.training_loss:.3f}; "
                    f"validation loss {last.validation_loss:.3f}, "
                    f"accuracy {last.validation_accuracy:.3f}"
                )
            shown = len(run.history)

        yield show


def _summary(run: Run) -> str:
    sizes, site = Counter(image.part for image in run.images), run.recipe.split.validation_site
    return (
        f"Classes: {listed(run.classes, most=50)}. Images: {sizes['train']:,} to train on, "
        f"{sizes['validation']:,} to validate{f' (the site {site!r})' if site else ''} "
        f"and {sizes['calibration']:,} to calibrate."
    )
