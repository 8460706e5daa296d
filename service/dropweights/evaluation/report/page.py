"""Reports as single HTML pages that load nothing and run nothing."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dropweights.evaluation.report import charts, formatting, shared_tables
from dropweights.evaluation.report.notes import render_notes
from dropweights.evaluation.report.presentation import Presentation
from dropweights.evaluation.report.verdict import judge


def render(view: Presentation[Any], panels: Mapping[Any, bytes] | None = None) -> str:
    """`panels` are PNG pictures of a segmentation's best and worst cases."""
    return fill(
        f"{view.results.task}.html.jinja",
        r=view.results,
        view=view,
        verdict=judge(view),
        shared=shared_tables,
        tables=view.tables(),
        charts=view.charts(),
        class_charts=charts.draw_diagnostics(view.results.diagnostics),
        panels=panels or {},
    )


def fill(template: str, **values: object) -> str:
    """A template extends `base.html.jinja`, and takes its pieces from `parts.html.jinja`."""
    environment = Environment(
        loader=PackageLoader("dropweights.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=formatting.percent,
        number=formatting.number,
        interval=formatting.interval,
        counted=formatting.counted,
        markdown=render_notes,
        base64=lambda content: b64encode(content).decode(),
    )
    return environment.get_template(template).render(values)
