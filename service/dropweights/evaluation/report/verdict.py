"""An evaluation in plain words, shared by the table, the JSON and the report."""

import math
from dataclasses import dataclass
from typing import Literal

from dropweights.evaluation.bounds import Check, Status
from dropweights.evaluation.intervals import Estimate
from dropweights.evaluation.results import MaskResults, Results
from dropweights.prediction import Reason

Tone = Literal["good", "caution", "bad"]

UNDEFINED = "–"

REASONS: dict[Reason, str] = {
    "uncertain": "Too uncertain",
    "unfamiliar_image": "Unlike the training images",
    "wrong_modality": "Wrong modality",
    "ineligible": "Not an eligible scan",
    "not_certified": "Release not certified",
    "non_finite": "No valid score",
}

STATUSES: dict[Status, str] = {
    "confirmed": "held",
    "within": "held, but too few cases to confirm it",
    "above": "exceeded, perhaps by chance",
    "broken": "broken",
    "untested": "not tested",
}

SCORES = {
    "nlpd": ("NLPD", "Surprise at the true label, in nats; lower is better"),
    "pll": ("PLL", "Predictive log-likelihood, −NLPD; higher is better"),
    "brier": ("Brier", "Squared error of the probabilities, 0 to 2; lower is better"),
    "rmse": ("RMSE", "Typical error of one class's probability; lower is better"),
    "crps": ("CRPS", "Error of each probability and its spread; lower is better"),
    "ece": ("ECE", "Gap between stated probability and accuracy; lower is better"),
    "aurc": ("AURC", "Mean error rate over all shares referred; lower is better"),
    "auroc": ("AUROC", "How well uncertainty finds errors; 0.5 is chance, 1 is perfect"),
}

OVERLAPS = {
    "iou": ("IoU", "Overlap of the foreground over its union; mean per image"),
    "dice": ("Dice", "Twice the overlap over the two areas; mean per image"),
    "mean_precision": ("Mean precision", "Objects matched, over IoU thresholds 0.5 to 0.95"),
    "pixel_accuracy": ("Pixel accuracy", "Share of all pixels with the right class"),
    "image_pixel_accuracy": ("Pixel accuracy per image", "The same, with images weighing alike"),
    "accepted_dice": ("Dice if accepted", "Mean over the accepted images"),
    "referred_dice": ("Dice if referred", "Mean over the referred images"),
}

MASK_SCORES = {name: SCORES[name] for name in ("nlpd", "brier", "ece")} | {
    "auroc": ("AUROC, pixels", "How well entropy finds wrong pixels; 0.5 is chance, 1 is perfect"),
    "score_auroc": ("AUROC, images", "How well the referral score finds poor masks"),
    "score_spearman": ("Spearman ρ", "Rank correlation of the referral score with 1 − Dice"),
}

AnyResults = Results | MaskResults


@dataclass(frozen=True)
class Verdict:
    """`warnings` are reasons not to take the `findings` at face value."""

    tone: Tone
    headline: str
    advice: str
    findings: list[str]
    warnings: list[str]


def percent(value: float) -> str:
    """To one decimal, but never rounded to none or all."""
    if 0 < value < 0.0005 or 0.9995 <= value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return UNDEFINED if math.isnan(value) else f"{value:.1%}"


def number(value: float) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:z.3f}"


def interval(estimate: Estimate) -> str:
    return f"{percent(estimate.low)} to {percent(estimate.high)}" if estimate.total else ""


def span(ends: tuple[float, float]) -> str:
    return "" if math.isnan(ends[0]) else f"{number(ends[0])} to {number(ends[1])}"


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def checks(r: AnyResults) -> dict[str, Check]:
    """Every certified bound, by the name that tables give it."""
    if isinstance(r, MaskResults):
        return {f"Dice below {r.dice_floor:g} when accepted": r.bound}
    return {"Wrong when accepted": r.bound} | {f"Missed {n}": c for n, c in r.miss_caps.items()}


def judge(results: AnyResults) -> Verdict:
    """The tone is good only if every bound was confirmed, on complete and unseen data."""
    return Verdict(*_conclusion(results), _findings(results), _warnings(results))


def _conclusion(r: AnyResults) -> tuple[Tone, str, str]:
    masks = isinstance(r, MaskResults)
    kind = "limit on poor masks" if masks else "error limit"
    limit = f"The certified {r.bound.limit * 100:g}% {kind}"
    bounds = {limit: r.bound}
    if isinstance(r, Results):
        bounds |= {f"The cap on missed {name}": check for name, check in r.miss_caps.items()}
    named = {check.status: name for name, check in reversed(bounds.items())}
    calibrate = "Calibrate on this site's own labelled images, then evaluate on other patients."
    more = "Evaluate on more patients before deciding."
    if r.certificate.threshold is None:
        return "bad", "This release is not certified, so it refers every image.", calibrate
    if "broken" in named:
        advice = f"Do not rely on accepted answers for images like these. {calibrate}"
        return "bad", f"{named['broken']} was broken on these images.", advice
    if r.seen:
        advice = "Evaluate on patients who took no part in training or calibration."
        return "bad", "This is not a fair test: the model has seen images in it before.", advice
    if not r.accepted.count:
        advice = "Check that they are the kind of image that the model was made for."
        return "bad", "The model referred every image, so it saves no work here.", advice
    if "above" in named:
        return "caution", f"{named['above']} was exceeded, though chance could explain it.", more
    if "untested" in named:
        return "caution", f"{named['untested']} could not be tested: it had no cases.", more
    if "within" in named:
        return "caution", f"{named['within']} held, but on too few cases to confirm it.", more
    if _warnings(r):
        return "caution", f"{limit} held, with reservations.", "Read the warnings before deciding."
    errors = "worst cases" if masks else "errors in each class"
    advice = f"Check that the share referred and the {errors} suit your service."
    return "good", f"{limit} held on these images.", advice


def _findings(r: AnyResults) -> list[str]:
    return [
        f"The model accepted {r.accepted.count:,} of {counted(r.images, 'image')} "
        f"({percent(r.accepted.value)}) and referred the rest to a reader.",
        *(_of_masks(r) if isinstance(r, MaskResults) else _of_labels(r)),
    ]


def _of_masks(r: MaskResults) -> list[str]:
    findings = [
        f"A mask is poor if its Dice, an overlap with the true mask from 0 to 1, is below "
        f"{r.dice_floor:g}. With nothing referred, {r.poor.count:,} of {counted(r.images, 'mask')} "
        f"({percent(r.poor.value)}) would be poor, "
        f"and {percent(r.pixel_accuracy)} of pixels would be right.",
        f"Mean precision, which scores separate objects, is {number(r.mean_precision)}. The "
        "model's objects are the connected parts of its mask, so objects that touch count as one. "
        f"True objects are instance labels in {counted(r.instance_labelled, 'image')}, and "
        f"connected parts in {r.images - r.instance_labelled:,}.",
    ]
    if r.bound.cases:
        findings.insert(1, _finding(r.bound, "accepted case", "had a poor mask"))
    return findings


def _of_labels(r: Results) -> list[str]:
    low, high = map(percent, r.accuracy_interval)
    findings = [
        f"With nothing referred, {percent(r.accuracy)} of its labels would be right "
        f"(95% interval {low} to {high}).",
    ]
    if r.bound.cases:
        findings.insert(0, _finding(r.bound, "accepted case", "had the wrong label"))
    for name, check in r.miss_caps.items():
        if check.cases:
            findings.append(_finding(check, f"{name} case", "passed under another label"))
    missed = {name: row.missed for name, row in r.per_class.items() if row.missed.count}
    if missed:
        name, worst = max(missed.items(), key=lambda item: item[1].value)
        labels = ", ".join(f"{n:,} as {other}" for other, n in r.per_class[name].missed_as.items())
        findings.append(
            f"The class most often missed was {name}: {worst.count:,} of its "
            f"{counted(worst.total, 'image')} ({percent(worst.value)}) slipped through "
            f"unreferred, {labels}."
        )
    return findings


def _finding(check: Check, case: str, fault: str) -> str:
    return (
        f"Counting one image per group, {check.errors:,} of {counted(check.cases, case)} {fault}: "
        f"{percent(check.rate)} against a limit of {check.limit * 100:g}%. "
        f"Counting every image, it is {percent(check.per_image.value)}."
    )


def _warnings(r: AnyResults) -> list[str]:
    if isinstance(r, MaskResults):
        absent = [name for name in r.classes[1:] if not r.per_class[name].images]
    else:
        absent = [name for name, row in r.per_class.items() if not row.recall.total]
    invalid = r.referred_by_reason["non_finite"].count
    warnings = {
        f"{r.seen:,} of these images took part in training or calibration, which flatters "
        "every figure.": r.seen,
        f"{counted(len(r.unreadable), 'image')} could not be read. No figure includes "
        "them; they are listed.": r.unreadable,
        f"Calibration certified nothing: {r.certificate.shortfall or 'no reason was recorded'}": (
            r.certificate.threshold is None
        ),
        "This is a demonstration release. Its certificate says nothing about any real "
        "site's patients.": r.demonstration,
        f"There are no images of {', '.join(absent)}, so nothing here shows whether "
        "the model misses them.": absent,
        f"{counted(r.ungrouped, 'image')} had no group. Each counts as a different patient; if "
        "that is untrue, the intervals are too narrow.": r.ungrouped,
        f"{counted(invalid, 'image')} got no valid score. Figures on probability and "
        "uncertainty leave them out.": invalid,
    }
    return [text for text, applies in warnings.items() if applies]
