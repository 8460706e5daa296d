"""The conclusion of a monitoring report, in words for a governance board."""

from collections.abc import Iterator, Mapping
from datetime import date

from dropweights.datasets.names import listed
from dropweights.evaluation.report.formatting import counted, limit, percent
from dropweights.evaluation.report.verdict import Tone, Verdict
from dropweights.monitoring.feedback.results import Check, Findings, Part, VersionReport

Names = Mapping[str, str]
"""What people call a scanner, by its hash."""

_MORE = "Keep labelling a random sample of all answers, and read this report again next month."


def judge(found: Findings, names: Names) -> Verdict:
    """The tone is good only if every limit is confirmed, with nothing to warn of."""
    warnings = [*(it for each in found.versions for it in _warnings(each, names)), *_gaps(found)]
    tone, headline, advice = next(_conclusions(found, names, bool(warnings)))
    terms = [_terms(it) for it in found.versions if it.limits and it.limits.certified]
    findings = [it for each in found.versions for it in _findings(each)]
    return Verdict(tone, headline, advice, terms, findings, warnings)


def title(it: VersionReport) -> str:
    unit = " on whole series" if it.limits and it.limits.per_series else ""
    return f"{it.model} version {it.version}{unit}"


def scanner_title(scanner: str, names: Names) -> str:
    default = "files that name no scanner" if scanner == "unknown" else f"scanner {scanner}"
    return names.get(scanner, default)


def month_title(month: str) -> str:
    return date.fromisoformat(f"{month}-01").strftime("%B %Y")


def limit_name(check: Check) -> str:
    if check.kind == "sensitivity":
        return f"{limit(1 - check.limit)} sensitivity for {check.of}"
    if check.kind == "miss":
        return f"{limit(check.limit)} cap on missed {check.of}"
    return f"{limit(check.limit)} error limit{f' for {check.of}' if check.of else ''}"


def _when(part: Part) -> str:
    return f" in {month_title(part.month)}" if part.month else ""


def _conclusions(found: Findings, names: Names, warned: bool) -> Iterator[tuple[Tone, str, str]]:
    """Every tone, headline and advice that applies, the gravest first."""
    for each in found.versions:
        for part, check in each.broken:
            advice = (
                "Stop relying on this version's accepted answers, and have those that were already "
                "given reviewed. Calibrate on recent labelled cases before it is used again."
            )
            yield "bad", f"{title(each)} broke its {limit_name(check)}{_when(part)}.", advice
    for each in found.versions:
        for part in (*each.scanners, *each.months_and_scanners):
            for check in (it for it in part.checks if it.status == "broken"):
                where = scanner_title(part.scanner or "", names) + _when(part)
                advice = (
                    "The site's patients as a whole show no broken limit. "
                    "Stop relying on the accepted answers for this scanner."
                )
                headline = f"{title(each)} exceeds its {limit_name(check)} on {where}."
                yield "caution", headline, advice
    for each in found.versions:
        for shift in (it for it in each.shifts if it.alarm):
            advice = (
                "No limit is shown to be broken, but the certificate may not cover these patients. "
                "Have a sample of their answers labelled."
            )
            where = scanner_title(shift.scanner, names)
            yield "caution", f"The population has shifted on {where}.", advice
    checks = [it for each in found.versions for it in each.total.checks]
    if not any(it.cases for it in checks):
        headline = "No limit could be checked, so it is not known whether the certificate holds."
        yield "caution", headline, _MORE
    for check in (it for it in checks if it.status == "above"):
        yield "caution", f"The {limit_name(check)} is exceeded so far, perhaps by chance.", _MORE
    if any(it.status != "confirmed" for it in checks):
        headline = "No limit is broken, but there are too few labels to confirm them all."
        yield "caution", headline, _MORE
    if warned:
        yield "caution", "Every certified limit holds, with reservations.", "Read the warnings."
    yield "good", "Every certified limit holds.", _MORE


def _terms(it: VersionReport) -> str:
    assert it.limits
    limits = it.limits
    each = " for each certified finding" * (it.task == "multi-label")
    wrong = f"have a Dice below {limits.dice_floor:g}" if limits.dice_floor else "are wrong"
    promises = [f"at most {limit(limits.alpha)} of accepted answers {wrong}{each}"]
    promises += [
        f"at most {limit(cap)} of {name} cases are accepted and missed"
        for name, cap in limits.miss_caps.items()
    ]
    promises += [
        f"at least {limit(least)} of {name} cases are found"
        for name, least in limits.sensitivity.items()
    ]
    return f"{title(it)}: {'; '.join(promises)}."


def _findings(it: VersionReport) -> Iterator[str]:
    total = it.total
    yield (
        f"{title(it)} gave {counted(total.answers, 'answer')} from {it.first_day} to "
        f"{it.last_day}, and accepted {percent(total.coverage)} of them."
    )
    overall = [(total, each) for each in total.checks if each.cases and each.of is None]
    for part, check in [*it.broken, *(each for each in overall if each not in it.broken)]:
        yield (
            f"Against its {limit_name(check)}{_when(part) or ' over the whole period'}, it was "
            f"wrong for {check.errors:,} of {counted(check.cases, 'labelled patient')}. The true "
            f"rate lies between {percent(check.low)} and {percent(check.high)}."
        )


def _warnings(it: VersionReport, names: Names) -> Iterator[str]:
    name, total, limits = title(it), it.total, it.limits
    for part, check in it.broken[1:]:
        yield f"{name} broke its {limit_name(check)}{_when(part)}."
    for shift in (each for each in it.shifts if each.alarm):
        unit = "patient" if shift.of_patients else "image"
        yield (
            f"{name}: the test for shift fired on {shift.alarm} for "
            f"{scanner_title(shift.scanner, names)}, after {counted(shift.after or 0, unit)}."
        )
    outcome = "do not count" if it.task == "multi-label" else "count as errors"
    applies = {
        f"The log does not state the limits of {name}, so none was checked. Give the --repository "
        "that holds it.": not limits,
        f"{name} is not certified, so it accepts nothing.": limits and not limits.certified,
        f"{name} is a demonstration. Its certificate says nothing about any real site's "
        "patients.": limits and limits.demonstration,
        f"{name}: {percent(total.labelled_accepted)} of accepted and "
        f"{percent(total.labelled_referred)} of referred answers are labelled. The bounds on "
        "missed cases are widened for that; label a random sample of both.": it.label_skew != 1,
        f"{name}: the patient is not known for {counted(it.unnamed, 'labelled answer')}. If some "
        "are of one patient, the bounds are too narrow.": it.unnamed,
        f"{name} has no class for these labels, which {outcome}: "
        f"{listed(it.unknown_labels)}.": it.unknown_labels,
    }
    yield from (sentence for sentence, holds in applies.items() if holds)


def _gaps(found: Findings) -> Iterator[str]:
    if found.unmatched_labels:
        cause = (
            "Check that every log is given, and that no spreadsheet dropped an id's leading zeros."
        )
        if not found.keyed:
            cause = "The logs were written without --audit-key, so they hold no patient id or UID."
        total = counted(found.labels, "label")
        yield f"No answer was found for {found.unmatched_labels:,} of {total}. {cause}"
    if found.damaged_lines:
        lines = counted(found.damaged_lines, "damaged line")
        yield f"The audit logs have {lines}, which no figure includes."
