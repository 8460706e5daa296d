"""One labelled image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dropweights.datasets.findings import Findings
from dropweights.imaging.sources import FrameOf

OnSkip = Callable[[Path, str], None]
"""Is told of a file that is left out, and why."""


@dataclass(frozen=True)
class Example:
    """`group` may be a patient id: never show it. `split` is in lower case.

    An example for segmentation has a `mask` and an empty label; `mask_values` gives the class
    index of each of its values, if they are not indices already. A multi-label example has
    `findings`, and its label is the rarest of them, by which the data is split evenly. `columns`
    holds every cell of a manifest's row, by the column's name in lower case.

    `path` is an image's file, or a series' file or folder. `frame` chooses one frame of a file.
    """

    path: Path
    label: str
    group: str | None
    split: str | None
    mask: Path | None = None
    findings: Findings | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    mask_values: Mapping[int, int] | None = field(default=None, compare=False, repr=False)
    frame: int | None = None

    @property
    def source(self) -> Path | FrameOf:
        """What to decode, which also tells the examples of one data set apart."""
        return self.path if self.frame is None else FrameOf(self.path, self.frame)
