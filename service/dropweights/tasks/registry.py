"""The one place where a manifest's tag chooses a task."""

from collections.abc import Sequence

from dropweights.prediction import TaskKind
from dropweights.release.manifest import Manifest, Target
from dropweights.tasks.base import Task
from dropweights.tasks.classification import ClassificationTask
from dropweights.tasks.multi_label import MultiLabelTask
from dropweights.tasks.segmentation import SegmentationTask

_TASKS: dict[TaskKind, type[Task]] = {
    "classification": ClassificationTask,
    "multi-label": MultiLabelTask,
    "segmentation": SegmentationTask,
}


def task_of(manifest: Manifest) -> Task:
    return _TASKS[manifest.task.kind](manifest)


def check_target(kind: TaskKind, target: Target, classes: Sequence[str]) -> None:
    """Refuse a calibration target that does not suit a task or its classes."""
    _TASKS[kind].check_target(target, classes)
