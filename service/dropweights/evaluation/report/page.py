"""An evaluation as one HTML page that loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropweights.evaluation.report import (
    charts,
    classification_charts,
    segmentation_charts,
    verdict,
)
from dropweights.evaluation.results import Case, MaskResults


def render(results: verdict.AnyResults, panels: Mapping[Case, bytes] | None = None) -> str:
    """`panels` are PNG pictures of a segmentation's best and worst cases."""
    if isinstance(results, MaskResults):
        drawn, scores = charts.draw(results, segmentation_charts.CHARTS), verdict.MASK_SCORES
    else:
        drawn, scores = charts.draw(results, classification_charts.CHARTS), verdict.SCORES
    environment = Environment(
        loader=PackageLoader("dropweights.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=verdict.percent,
        number=verdict.number,
        interval=verdict.interval,
        counted=verdict.counted,
        span=verdict.span,
        base64=lambda content: b64encode(content).decode(),
    )
    return environment.get_template(f"{results.task}.html.jinja").render(
        r=results,
        verdict=verdict.judge(results),
        charts=drawn,
        panels=panels or {},
        checks=verdict.checks(results),
        overlaps=verdict.OVERLAPS,
        reasons=verdict.REASONS,
        scores=scores,
        statuses=verdict.STATUSES,
    )
