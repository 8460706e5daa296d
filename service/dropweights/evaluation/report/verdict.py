"""The conclusion of an evaluation, shared by the terminal, the JSON and the page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dropweights.evaluation.report import sentences
from dropweights.evaluation.report.formatting import limit
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.results import Evaluation

Tone = Literal["good", "caution", "bad"]

_CALIBRATE = "Calibrate on this site's own labelled images, then evaluate on other patients."
_MORE = "Evaluate on more patients before deciding."
_DISTRUST = {
    "set": "Do not rule out a class because the set leaves it out.",
    "volume": "Do not rely on the volumes' intervals, which are too narrow here.",
}
_UNCONFIRMED = {
    "above": "was not met, though chance could explain it",
    "untested": "could not be tested: it had no cases",
    "within": "held, but on too few cases to confirm it",
}


@dataclass(frozen=True)
class Verdict:
    """`terms` are what the certificate promises and waives.

    `warnings` are reasons not to take the `findings` at face value.
    """

    tone: Tone
    headline: str
    advice: str
    terms: list[str]
    findings: list[str]
    warnings: list[str]


def judge(view: Presentation[Any]) -> Verdict:
    """The tone is good only if every limit was confirmed, with nothing to warn of."""
    warnings = list(sentences.warnings(view))
    tone, headline, advice = next(_conclusions(view, bool(warnings)))
    terms, findings = list(sentences.terms(view.results)), list(sentences.findings(view))
    return Verdict(tone, headline, advice, terms, findings, warnings)


def _conclusions(view: Presentation[Any], warned: bool) -> Iterator[tuple[Tone, str, str]]:
    """Every tone, headline and advice that applies, the gravest first."""
    r: Evaluation = view.results
    # A conformal level holds only on average, so it counts when it is broken and not otherwise.
    limits = [check for check in r.checks if not check.conformal]
    missed = {name: it for name, it in r.misses.items() if it.mostly_missed}
    if r.certificate.per_series and not r.certificate.certified:
        advice = "Calibrate on this site's own labelled series, then evaluate on other patients."
        yield "bad", "This release is not certified for series, so it refers every one.", advice
    if not r.certificate.certified:
        yield "bad", "This release is not certified, so it refers every image.", _CALIBRATE
    for check in (it for it in limits if it.status == "broken"):
        advice = f"Do not rely on accepted answers for images like these. {_CALIBRATE}"
        yield "bad", f"The {view.limit_name(check)} was broken on these images.", advice
    if names := ", ".join(name for name, it in missed.items() if it.beyond_chance):
        advice = f"Do not rely on an accepted answer to rule out {names}. {_CALIBRATE}"
        yield "bad", f"The model missed half or more of the cases of {names}.", advice
    if r.seen:
        advice = "Evaluate on patients who took no part in training or calibration."
        yield "bad", "This is not a fair test: the model has seen images in it before.", advice
    if not r.accepted.count and not any(
        it.per_image.total for it in limits if it.kind == "selective"
    ):
        advice = "Check that they are the kind of image that the model was made for."
        yield "bad", "The model referred every image, so it saves no work here.", advice
    for check in (it for it in r.checks if it.conformal and it.status == "broken"):
        advice = f"{_DISTRUST[check.kind]} {_CALIBRATE}"
        yield "bad", f"The {view.limit_name(check)} was broken on these images.", advice
    for subgroup in r.subgroups:
        for check in (it for it in subgroup.checks if it.status == "broken"):
            headline = f"The {view.limit_name(check)} was broken {sentences.where(subgroup)}."
            advice = (
                "Do not rely on the answers for these patients. The certificate covers the whole "
                "population and no subgroup, so calibrate a release for them, or leave them out."
            )
            yield "bad", headline, advice
    if names := ", ".join(missed):
        yield "caution", f"The model missed half or more of {names}, in few patients.", _MORE
    for status, outcome in _UNCONFIRMED.items():
        for check in (it for it in limits if it.status == status):
            yield "caution", f"The {view.limit_name(check)} {outcome}.", _MORE
    held = f"The certified {limit(r.certificate.target.alpha)} {view.error_limit} held"
    if warned:
        yield "caution", f"{held}, with reservations.", "Read the warnings before deciding."
    advice = "Check that the share referred and the errors in each class suit your service."
    yield "good", f"{held} on these images.", advice
