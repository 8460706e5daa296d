"""What a terminal shows of a run while it trains."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from dropweights.datasets.names import listed
from dropweights.uncertainty.risk_control import cases_needed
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
                console.print(*_outlook(run), sep="\n")
            if run.history and len(run.history) != shown:
                last = run.history[-1]
                console.print(
                    f"epoch {len(run.history)}/{epochs}: loss {last.training_loss:.3f}; "
                    f"validation loss {last.validation_loss:.3f}, "
                    f"accuracy {last.validation_accuracy:.3f}"
                )
            shown = len(run.history)

        yield show


def _outlook(run: Run) -> Iterator[str]:
    """What is worth knowing before hours of training rather than after them."""
    sizes, target = Counter(image.part for image in run.images), run.recipe.referral
    yield (
        f"Classes: {listed(run.classes, most=50)}. Images: {sizes['train']:,} to train on, "
        f"{sizes['validation']:,} to validate and {sizes['calibration']:,} to calibrate."
    )
    cases = len({image.group for image in run.images if image.part == "calibration"})
    if cases < (needed := cases_needed(target.alpha, target.delta)):
        yield (
            f"Warning: a certificate needs at least {needed} patients to calibrate, and there are "
            f"{cases}, so this run's release will refer every image. Add data, or raise the "
            "recipe's split.calibration or referral.alpha."
        )
