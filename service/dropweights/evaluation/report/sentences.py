"""The terms, findings and warnings of a verdict, in plain words."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from dropweights.datasets.names import resembled
from dropweights.evaluation.bounds import LEVEL, Check
from dropweights.evaluation.comparison import Comparison
from dropweights.evaluation.report.formatting import counted, limit, percent, points
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.results import Evaluation
from dropweights.evaluation.subgroups import Subgroup

_NAMED_LABELS = 10


def terms(r: Evaluation) -> Iterator[str]:
    summary = r.certificate_summary
    if summary.per_series:
        yield "Each row of the data is a whole series, which counts as one image in these results."
    if summary.certified:
        yield f"With {summary.claim(per_finding=bool(r.certificate.findings))}."
    yield from summary.terms()


def findings(view: Presentation[Any]) -> Iterator[str]:
    r: Evaluation = view.results
    yield (
        f"The model accepted {r.accepted.count:,} of {counted(r.images, 'image')} "
        f"({percent(r.accepted.value)}) and referred the rest to a reader."
    )
    for check in r.checks:
        exceeded = check.status == "broken" or (check.status == "above" and not check.conformal)
        if exceeded or (check.cases and (check.of is None or check.kind == "sensitivity")):
            yield (
                f"Counting one image per group, {_counts(view, check)}. "
                f"Counting every image, it is {percent(check.per_image.value)}."
            )
    yield from view.findings()
    yield from _of_subgroups(view)
    if r.comparison:
        yield from _of_comparison(r.comparison)


def warnings(view: Presentation[Any]) -> Iterator[str]:
    yield from _of_misses(view)
    r: Evaluation = view.results
    for subgroup in r.subgroups:
        for check in (it for it in subgroup.checks if it.status == "broken"):
            yield f"A limit was broken {where(subgroup)}: {_counts(view, check)}."
    for check in r.checks:
        thinned = check.kind == "selective" and r.certificate.target.prevalence
        passed = check.status in ("confirmed", "within") and not check.conformal
        if passed and not thinned and check.per_image.low > check.limit:
            yield (
                f"The {view.limit_name(check)} counts one image per patient. Over all images the "
                f"rate is {percent(check.per_image.value)}, so those with many fare worse."
            )
    for shift in (it for it in r.shifts if it.after):
        whose = "these images" if shift.scanner == "unknown" else f"scanner {shift.scanner}"
        yield (
            f"The test for shift fired on {whose} after {counted(shift.after or 0, 'patient')}: "
            "they score higher than the calibration cases. A server would "
            f"{'refer them all' if shift.decisive else 'raise an alert'}."
        )
    if r.unknown_labels:
        yield f"The model has no class for these true labels: {_unknown(r)}. {view.unknown}"
    absent = [name for name, it in r.misses.items() if not it.missed.total]
    uncertified = r.certificate.certified and r.certificate_summary.uncertified_findings
    invalid = r.referred_by_reason["non_finite"].count
    applies = {
        f"{r.seen:,} of these images took part in training or calibration, which flatters "
        "every figure.": r.seen,
        f"{counted(len(r.unreadable), 'image')} could not be read. They are listed, and no figure "
        "includes them.": r.unreadable,
        f"Calibration certified nothing: {r.certificate.shortfall or 'no reason was recorded'}.": (
            not r.certificate.certified
        ),
        "Some findings are not certified, so every image still needs a reader.": uncertified,
        "This is a demonstration release. Its certificate says nothing about any real "
        "site's patients.": r.demonstration,
        f"There are no images of {', '.join(absent)}, so nothing here shows whether "
        "the model misses them.": absent,
        f"{counted(r.ungrouped, 'image')} had no group. Each counts as a different patient; if "
        "that is untrue, the intervals are too narrow.": r.ungrouped,
        f"{counted(invalid, 'image')} got no valid score. Figures on probability and "
        "uncertainty leave them out.": invalid,
    }
    yield from (text for text, cause in applies.items() if cause)


def where(subgroup: Subgroup) -> str:
    return f"where {subgroup.column} is {subgroup.level}"


def _counts(view: Presentation[Any], check: Check) -> str:
    case, fault = {
        "selective": ("accepted case", view.wrong + (f" for {check.of}" if check.of else "")),
        "miss": (f"{check.of} case", f"were {view.missed}"),
        "sensitivity": (f"{check.of} case", "were false negatives"),
        "set": (f"{check.of} case", "had a prediction set without that class"),
        "volume": ("case", f"had a true volume of {check.of} outside its interval"),
    }[check.kind]
    return (
        f"{check.errors:,} of {counted(check.cases, case)} {fault}, which is "
        f"{percent(check.rate)} against a limit of {limit(check.limit)}"
    )


def _of_misses(view: Presentation[Any]) -> Iterator[str]:
    r: Evaluation = view.results
    for name, it in r.misses.items():
        if it.mostly_missed:
            yield (
                f"{it.missed.count:,} of {counted(it.missed.total, 'image')} of {name} were "
                f"{view.missed}. Counting one image per group, it is {it.errors:,} of {it.cases:,}."
            )
    if unfound := [
        f"{name} ({it.not_found.count:,} of {it.not_found.total:,})"
        for name, it in r.misses.items()
        if it.not_found.value >= 0.5 and not it.mostly_missed
    ]:
        yield (
            f"The model got half or more of the images of {', '.join(unfound)} wrong. "
            "Only referral kept more of them from being missed."
        )


def _unknown(r: Evaluation) -> str:
    named = []
    for label, count in islice(r.unknown_labels.items(), _NAMED_LABELS):
        meant = resembled(label, r.classes)
        hint = f", which may be a typo of {meant!r}" if meant else ""
        named.append(f"{label!r} ({counted(count, 'image')}{hint})")
    rest = len(r.unknown_labels) - len(named)
    return ", ".join(named) + (f" and {rest:,} more" if rest else "")


def _of_subgroups(view: Presentation[Any]) -> Iterator[str]:
    r: Evaluation = view.results
    tested = [(it, check) for it in r.subgroups for check in it.checks if check.cases]
    if tested and not any(check.status == "broken" for _, check in tested):
        yield (
            "No subgroup broke a limit beyond what chance explains in "
            f"{counted(len(tested), 'test')}. That does not show that a small subgroup is safe."
        )
    for subgroup, check in tested:
        if check.status == "above" and check.p_value <= LEVEL:
            yield (
                f"Look again, on more patients, {where(subgroup)}: {_counts(view, check)}. "
                f"Among {counted(len(tested), 'test')}, chance could explain it."
            )


def _of_comparison(other: Comparison) -> Iterator[str]:
    name = f"{other.model} version {other.version}"
    clear = [f"{k} ({points(it.difference)} points)" for k, it in other.figures.items() if it.clear]
    against = f"Against {name}, on the same {counted(other.groups, 'group')},"
    if clear:
        yield f"{against} these differ by more than chance explains: {'; '.join(clear)}."
    else:
        yield f"{against} chance could explain every difference. That does not show them equal."
    if other.seen:
        yield (
            f"The comparison flatters {name}: {other.seen:,} of the images took part in its "
            "training or calibration."
        )
