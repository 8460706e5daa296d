"""What each certified limit makes of an answer and its later label."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from dropweights.datasets.names import fold, resembled, word
from dropweights.errors import InputError
from dropweights.monitoring.feedback.answers import Said, Stream
from dropweights.monitoring.feedback.labels import Truth

RiskKind = Literal["selective", "miss", "sensitivity"]

_NO_FINDING = ("nofinding", "nofindings")


@dataclass(frozen=True)
class Risk:
    """As in `policy.risks`. A `sensitivity` limits the share of a class that lacks its label."""

    kind: RiskKind
    of: str | None
    limit: float


class Loss(NamedTuple):
    """Of a patient's `known` answers one is drawn. If that is `counted`, it may be a `loss`."""

    known: bool
    counted: bool
    loss: bool


def risks_of(stream: Stream) -> Iterator[Risk]:
    if not (limits := stream.limits) or not limits.certified:
        return
    findings = [it for it in stream.classes if it not in limits.uncertified_findings]
    for finding in findings if stream.task == "multi-label" else [None]:
        yield Risk("selective", finding, limits.alpha)
    yield from (Risk("miss", name, cap) for name, cap in limits.miss_caps.items())
    yield from (Risk("sensitivity", k, round(1 - it, 9)) for k, it in limits.sensitivity.items())


def loss_of(risk: Risk, stream: Stream, said: Said, truth: Truth) -> Loss:
    accepted = said.decision == "accept" or risk.of in said.accepted_findings
    if stream.task == "segmentation":
        assert stream.limits
        found = [it for name, it in truth.dice if risk.of is None or name == fold(risk.of)]
        known = present = bool(found)
        wrong = min(found, default=1) < stream.limits.dice_floor
    elif risk.of is None:
        known = present = bool(truth.findings.present)
        wrong = truth.findings.row([fold(said.label)]) != [1]
    else:
        (state,) = truth.findings.row([fold(risk.of)])
        known, present = state >= 0, state == 1
        wrong = present != (risk.of in said.label.split("|"))
    if risk.kind == "selective":
        return Loss(known, accepted, wrong)
    return Loss(present, True, wrong and (accepted or risk.kind == "sensitivity"))


def unknown_labels(stream: Stream, truths: list[Truth], file: Path) -> list[str]:
    """The labels that name none of the model's classes. It refuses what looks like a mistake."""
    classes, unknown = set(map(fold, stream.classes)), dict[str, int]()
    listing = f"{stream.model} has the classes {', '.join(stream.classes)}"
    for truth in truths:
        for name in (it for it in _named(truth, stream.task, file) if fold(it) not in classes):
            unknown.setdefault(name, truth.line)
    for name, line in unknown.items():
        joined = any(fold(it) in classes for it in name.replace(";", ",").split(","))
        mistyped = resembled(name, stream.classes) or not any(map(str.isalpha, name))
        if joined or mistyped or stream.task == "segmentation":
            hint = "; for a multi-label model, join several findings with |" * joined
            raise InputError(f"{file} line {line} has {name!r}, but {listing}{hint}")
    if unknown and not any(fold(name) in classes for it in truths for name in it.findings.present):
        name, line = next(iter(unknown.items()))
        raise InputError(f"no label is a class: {file} line {line} has {name!r}, but {listing}")
    return sorted(unknown)


def _named(truth: Truth, task: str, file: Path) -> frozenset[str]:
    """The classes that a case's label names. It refuses a label that does not suit the task."""
    where, names = f"{file} line {truth.line}", truth.findings.present
    contradicts = bool(truth.conflict) or len(names) > 1
    if task == "segmentation":
        if not truth.dice:
            raise InputError(f"{where} has no Dice; for a segmentation, give a column 'dice'")
        names = frozenset(name for name, _ in truth.dice if name)
    elif truth.dice and not names:
        raise InputError(f"{where} has only a Dice, but the model draws no mask; give a 'label'")
    elif task == "multi-label":
        clear = {it for it in names if word(it) in _NO_FINDING}
        names -= clear
        contradicts = bool(names and clear) or not names.isdisjoint(truth.findings.absent or ())
    if contradicts:
        line = truth.conflict or truth.line
        raise InputError(f"{file} line {line} gives a case a second, different label; keep one")
    return names
