"""The steps of `import-onnx`, from the files to the release."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from dropweights.calibration.build import Images
from dropweights.calibration.new_model import release_graphs
from dropweights.calibration.onnx_import.ensemble import Ensemble
from dropweights.calibration.onnx_import.member import Member
from dropweights.calibration.onnx_import.source import LARGEST_WEIGHTS, Source, refusal
from dropweights.calibration.outside_network import check_logits
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.prediction import TaskKind
from dropweights.release.binding import bind
from dropweights.release.manifest import Code, Manifest, Record
from dropweights.release.masks import draw_masks
from dropweights.release.store import Release
from dropweights.release.writer import check_may_follow


class Settings(Record):
    """The tables of a `--settings` file."""

    preprocessing: dict[str, Any] | None = None
    segmentation: dict[str, Any] | None = None
    class_codes: dict[str, Code] = Field(default_factory=dict)


def open_members(
    paths: Sequence[Path], size: Sequence[int], channels: int, output: str | None = None
) -> list[Member]:
    """One member per file. `size` may be empty; `channels` is for files that leave them free."""
    sources, room = [], LARGEST_WEIGHTS
    for path in paths:
        sources.append(Source(path, output, room))
        room -= sources[-1].model.ByteSize()
    stated = sources[0].shape
    sides = [*size] * (len(stated) - 1) if len(size) == 1 else size or stated[1:]
    if not all(sides):
        raise refusal(paths[0], "it takes images of any size; give the one to use with --size")
    if min(sides[-2:]) < 16 or max(sides) > 1024:
        given = " × ".join(map(str, sides))
        raise InputError(f"the size is {given}, but each side must be from 16 to 1024")
    shape = (stated[0] or channels, *sides)
    for source in sources:
        pairs = zip(source.shape, shape, strict=False)
        if len(source.shape) != len(shape) or any(fixed not in (0, it) for fixed, it in pairs):
            found, wanted = (
                " × ".join(str(n or "any") for n in it) for it in (source.shape, shape)
            )
            raise refusal(
                source.path,
                f"its channels and sides are {found}, not {wanted}; check --size, and "
                "that all the files take the same input",
            )
    return [Member(source, shape) for source in sources]


def likely_task(member: Member, classes: int) -> TaskKind:
    """Maps are a segmentation, and a sigmoid for each class gives several findings."""
    if len(member.logits) > 1:
        return "segmentation"
    findings = classes == 1 or (member.activation == "Sigmoid" and member.logits[0] > 1)
    return "multi-label" if findings else "classification"


def check_members(
    members: Sequence[Member], task: TaskKind, classes: int, rule: Preprocessing
) -> None:
    """Each file must take what the rule gives, and return what the task expects."""
    findings = task == "multi-label"
    for member in members:
        path = member.source.path
        if member.shape != rule.shape:
            raise refusal(
                path, f"it takes {member.shape}, but its preprocessing gives {rule.shape}"
            )
        check_logits(member.logits, task, classes, rule, str(path))
        if findings and member.activation in ("Softmax", "LogSoftmax"):
            raise refusal(path, "it ends in a softmax, so its classes are not separate findings")
        if not findings and member.activation == "Sigmoid" and member.logits[0] > 1:
            raise refusal(
                path,
                f"it ends in a sigmoid for each class, so its classes can overlap, but in "
                f"{task} they exclude each other",
            )


def release_ensemble(
    ensemble: Ensemble, draft: Manifest, images: Images, repository: Path
) -> Release:
    """Expand the passes, verify them against the files, and certify."""
    check_may_follow(repository, draft)
    masks = draw_masks(draft.masked_layers, draft.passes, draft.mask_seed)
    graphs = bind(ensemble.explicit_graph().SerializeToString(), masks)
    return release_graphs(draft, graphs, images, repository, ensemble.verify)
