"""What each task provides to the verdict, the terminal and the page."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic, TypeVar

from dropweights.evaluation.bounds import Check
from dropweights.evaluation.report.formatting import limit
from dropweights.evaluation.report.table import Cell, Table
from dropweights.evaluation.results import Evaluation

Results = TypeVar("Results", bound=Evaluation)


class Presentation(ABC, Generic[Results]):
    """The words, tables and charts for one task's `results`. Its template is named for the task."""

    error_limit: ClassVar[str] = "error limit"
    wrong: ClassVar[str] = "had the wrong label"
    missed: ClassVar[str] = "accepted under another label"
    unknown: ClassVar[str] = "Each counts as an error."
    """What becomes of the images whose true label the model lacks."""

    def __init__(self, results: Results) -> None:
        self.results = results

    @abstractmethod
    def findings(self) -> Iterator[str]:
        """The task's main figures, in sentences."""

    @abstractmethod
    def tiles(self) -> dict[str, Cell]:
        """The few figures that lead the report."""

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """The task's own tables, in the terminal's order, by the names that its template uses."""

    @abstractmethod
    def charts(self) -> dict[str, bytes]:
        """As SVG, by the names that its template uses. Only this loads Matplotlib."""

    def row_name(self, check: Check) -> str:
        """What a check counts, as a table names it."""
        return {
            "selective": f"Wrong{f' on {check.of}' if check.of else ''} when accepted",
            "miss": f"Missed {check.of}",
            "sensitivity": f"False negatives for {check.of}",
            "set": f"Set leaves out {check.of}",
            "volume": f"Volume of {check.of} outside its interval",
        }[check.kind]

    def limit_name(self, check: Check) -> str:
        """A check's limit, as a sentence names it after "the"."""
        of = f" for {check.of}" if check.of else ""
        return {
            "selective": f"certified {limit(check.limit)} {self.error_limit}{of}",
            "miss": f"cap on missed {check.of}",
            "sensitivity": f"certified {limit(1 - check.limit)} sensitivity{of}",
            "set": f"{limit(1 - check.limit)} level of the prediction sets{of}",
            "volume": f"{limit(1 - check.limit)} level of the volume intervals{of}",
        }[check.kind]
