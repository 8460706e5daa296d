"""The model card, and the sentences that say what a certificate means."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropweights.release.manifest import Manifest, OperatingPoint, RollUp

_UNGROUPED = " That holds only if each image without a group is a different patient."


def describe_certificate(manifest: Manifest) -> list[str]:
    """Paragraphs on what was certified and on how many cases, or why nothing was."""
    certificate, summary = manifest.certificate, manifest.summary()
    unit = "series" if certificate.per_series else "image"
    if certificate.certified:
        first = (
            f"With {summary.claim(per_finding=bool(certificate.findings))}. "
            f"Of {certificate.cases} independent cases from {certificate.calibration_set}, "
            f"{certificate.accepted} were accepted, and {certificate.errors} of those were wrong."
            + ("" if certificate.grouped else _UNGROUPED)
        )
    else:
        first = f"Cannot certify, so every {unit} is referred: {certificate.shortfall}."
    screening = [_screening(*item, unit) for item in certificate.operating_points.items()]
    return [first, *summary.terms(), *screening]


def describe_series(manifest: Manifest) -> list[str]:
    """The same for whole series, if the release was calibrated on any."""
    if not manifest.series:
        return []
    return [
        _roll_up(manifest, manifest.series.roll_up),
        *describe_certificate(manifest.for_series()),
    ]


def _roll_up(manifest: Manifest, rule: RollUp) -> str:
    some = (
        f"the mean of the {rule.slices} slices that are" if rule.slices > 1 else "the slice that is"
    )
    if manifest.task.kind == "multi-label":
        source = f"{some} most likely to show each finding"
    else:
        source = (
            f"{some} least likely to be {rule.normal}" if rule.normal else "the mean of its slices"
        )
    return (
        f"A series is answered from {source}. It is referred if a slice is missing or ineligible, "
        f"if it has fewer than {rule.fewest_slices} slices, if most of them are unfamiliar, or if "
        f"any has a novelty above {rule.novelty_limit:.3g}."
    )


def _screening(name: str, point: OperatingPoint, unit: str) -> str:
    low, high = point.specificity_interval
    ppv, npv = ("undefined" if it is None else f"{it:.1%}" for it in (point.ppv, point.npv))
    return (
        f"Each {unit} is labelled {name} from a probability of {point.threshold:.4g}. On "
        f"{point.positives} positive and {point.negatives} negative cases, sensitivity was "
        f"{point.sensitivity:.1%} and specificity {point.specificity:.1%} (95% interval {low:.1%} "
        f"to {high:.1%}). At a prevalence of {point.prevalence:.1%}, PPV is {ppv} and NPV {npv}."
    )


def model_card(manifest: Manifest) -> str:
    """`MODEL_CARD.md`."""
    templates = Environment(
        loader=PackageLoader("dropweights.release", "."),
        undefined=StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("card.md.jinja").render(
        manifest=manifest,
        certificate=manifest.certificate,
        summary=manifest.summary(),
        series_claims=describe_series(manifest),
        claims=describe_certificate(manifest),
        share=lambda part, whole: f"{part / whole:.1%} ({part} of {whole})" if whole else "none",
    )
