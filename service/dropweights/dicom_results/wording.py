"""What the objects say in words. A referral names no label, probability, mask or volume."""

from collections.abc import Iterator

from dropweights.errors import printable
from dropweights.prediction import Finding, Prediction, Volume

DEMONSTRATION_MARK = "DEMONSTRATION"
"""The first word of the Series Description of every object of a demonstration release."""
RESEARCH = "Research software, not a medical device. Every study still needs a reader."
DEMONSTRATION = "DEMONSTRATION: this release is only an example. Do not use it for patient care."
REFERRED = "REFERRED TO A READER: no result is given. This does not mean normal."
PARTLY_REFERRED = "REFERRED TO A READER: not every finding was decided. This does not mean normal."

REASONS = {
    "non_finite": "The model's output was not a number",
    "wrong_modality": "The model is not meant for this modality",
    "ineligible": "The model is not meant for this kind of scan",
    "unfamiliar_image": "The images are unlike the model's training images",
    "population_shift": "This scanner's cases differ from the calibration cases",
    "not_certified": "No certificate covers this kind of answer",
    "uncertain": "The model is too uncertain",
}


def short(text: str, most: int = 64) -> str:
    """As one value of a string attribute, which a backslash would split."""
    plain = printable(text).replace("\\", "/")
    return plain.encode()[:most].decode(errors="ignore").strip()


def marked(answer: Prediction, text: str) -> str:
    """A description that a list of series can cut short without losing the warning."""
    return short(f"{DEMONSTRATION_MARK if answer.certificate.demonstration else 'RESEARCH'} {text}")


def series_description(answer: Prediction, kind: str) -> str:
    state = "AI" if answer.decision == "accept" else "AI REFERRED"
    return marked(answer, f"{state} {kind}, {answer.model} v{answer.version}")


def headline(answer: Prediction) -> str:
    if answer.decision != "accept":
        return PARTLY_REFERRED if decided_findings(answer) else REFERRED
    return "Accepted: segmentation" if answer.segmentation else f"Accepted: {answer.label}"


def decided_findings(answer: Prediction) -> dict[str, Finding]:
    """Each is certified on its own. None counts if the answer has a further reason to refer."""
    findings = answer.findings or {}
    explained = {reason for it in findings.values() for reason in it.reasons}
    decided = {name: it for name, it in findings.items() if it.decision == "accept"}
    return decided if explained >= set(answer.reasons) else {}


def details(answer: Prediction) -> Iterator[str]:
    for reason in answer.reasons:
        rule = f" (rule: {answer.failed_rule})" if reason == "ineligible" else ""
        yield f"{REASONS.get(reason, reason)}{rule}."
    if decided := decided_findings(answer):
        for name in answer.findings or ():
            it = decided.get(name)
            yield f"{name}: {('present' if it.present else 'absent') if it else 'REFERRED'}."
    if answer.decision != "accept" or answer.findings:
        return
    if not answer.segmentation:
        yield f"Probability: {answer.probabilities[answer.label]:.3f}."
    if answer.prediction_set:
        yield f"Prediction set: {', '.join(answer.prediction_set)}."
    for name, volume in (answer.volumes_ml or {}).items():
        yield f"{name}: {_millilitres(volume)}."


def certificate(answer: Prediction) -> str:
    stated = answer.certificate
    if answer.decision != "accept" and not decided_findings(answer):
        return "The certificate covers accepted answers only."
    claim = stated.claim(per_finding=bool(answer.findings))
    first = f"With {claim} ({stated.cases} cases from {stated.calibration_set})."
    return " ".join([first, *stated.terms()])


def provenance(answer: Prediction) -> str:
    return f"Model {answer.model}, version {answer.version}, release {answer.release}."


def notice(answer: Prediction) -> str:
    return f"{DEMONSTRATION} {RESEARCH}" if answer.certificate.demonstration else RESEARCH


def _millilitres(volume: Volume) -> str:
    known = volume.low is not None and volume.high is not None
    interval = f" (interval {volume.low:.2f} to {volume.high:.2f} ml)" if known else ""
    return f"{volume.value:.2f} ml{interval}"
