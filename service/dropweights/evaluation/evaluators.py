"""The one place where a release's task chooses its analysis and presentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.evaluation import classification, multi_label
from dropweights.evaluation.comparison import Figures, compare, label_figures
from dropweights.evaluation.levels import Levels
from dropweights.evaluation.overview import Columns
from dropweights.evaluation.report.classification import ClassificationPresentation
from dropweights.evaluation.report.multi_label import MultiLabelPresentation
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.segmentation import MaskPresentation
from dropweights.evaluation.results import Evaluation
from dropweights.evaluation.scoring import Scored, score
from dropweights.evaluation.segmentation import analysis as masks
from dropweights.evaluation.segmentation.panels import case_panels
from dropweights.evaluation.segmentation.scoring import score_masks
from dropweights.evaluation.subgroups import split_by
from dropweights.prediction import TaskKind
from dropweights.predictor import Predictor
from dropweights.release.manifest import Manifest


@dataclass(frozen=True)
class Evaluator:
    """`analyse`, `columns`, `figures` and `panels` take what `score` gives.

    `columns` go in the table of cases, `figures` are what two releases are compared on, and
    `panels` are pictures of cases. A `numbered` truth gives classes by position, not by name.
    """

    score: Callable[[Predictor, Sequence[Example]], Scored]
    analyse: Callable[[Any, Path], Evaluation]
    columns: Callable[[Any], Columns]
    figures: Callable[[Any], Figures]
    presentation: type[Presentation[Any]]
    panels: Callable[[Predictor, Any, Path, bool], Mapping[Any, bytes]] | None = None
    numbered: bool = False

    def present(
        self, scored: Scored, root: Path, by: Mapping[str, Levels], against: Scored | None = None
    ) -> Presentation[Any]:
        """Every figure of an evaluation, ready to show. Files are named from `root`."""
        results = replace(
            self.analyse(scored, root),
            subgroups=split_by(scored, by),
            comparison=compare(scored, against, self.figures) if against else None,
        )
        return self.presentation(results)


_EVALUATORS: dict[TaskKind, Evaluator] = {
    "classification": Evaluator(
        score,
        classification.analyse,
        classification.columns,
        label_figures,
        ClassificationPresentation,
    ),
    "multi-label": Evaluator(
        score, multi_label.analyse, multi_label.columns, label_figures, MultiLabelPresentation
    ),
    "segmentation": Evaluator(
        score_masks,
        masks.analyse,
        masks.columns,
        masks.figures,
        MaskPresentation,
        case_panels,
        numbered=True,
    ),
}


def evaluator_of(manifest: Manifest) -> Evaluator:
    return _EVALUATORS[manifest.task.kind]


def check_comparable(ours: Manifest, theirs: Manifest) -> None:
    """Refuse two releases that cannot be judged by the same truth."""
    if ours.task.kind != theirs.task.kind:
        raise InputError(
            f"--against: {ours.name} is for {ours.task.kind} and {theirs.name} for "
            f"{theirs.task.kind}; compare two models of one task"
        )
    numbered = evaluator_of(ours).numbered
    if ours.classes != theirs.classes if numbered else not {*ours.classes} & {*theirs.classes}:
        raise InputError(
            f"--against: {ours.name} has the classes {', '.join(ours.classes)}, and {theirs.name} "
            f"has {', '.join(theirs.classes)}; compare two models with the same classes"
        )
