import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from dropweights.evaluation.report.notes import render_notes
from dropweights.evaluation.report.page import render
from dropweights.evaluation.report.terminal import as_json, show
from tests.evaluation.answers import ROOT, answers, view


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in {"src", "href"}]

    def handle_data(self, data):
        self.text += data


def outputs(found, capsys):
    show(found)
    data = json.loads(as_json(found), parse_constant=pytest.fail)
    return capsys.readouterr().out, data, Page(render(found))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("images", "wrong", "referred", "count", "threshold"),
    [(1, 0, 0, 2, 0.3), (1, 1, 1, 20, None), (60, 0, 5, 8, 0.3), (30, 30, 0, 3, 0.3)],
)
def test_extremes(capsys, images, wrong, referred, count, threshold):
    classes = tuple(f"class {i}" for i in range(count))
    found = view(answers(images, wrong, referred, classes), classes, threshold)
    table, data, page = outputs(found, capsys)
    assert (data["accuracy"], data["auroc"]) == (1 - wrong / images, None)
    for text in (" ".join(table.split()), page.text):
        assert data["verdict"]["headline"] in text
        assert "nan" not in text.lower()
    charts = 8 + count * (images > 1)
    assert [link.split(";")[0] for link in page.links] == ["data:image/svg+xml"] * charts


@pytest.mark.filterwarnings("error")
def test_names_stay_text_and_private_ones_stay_out(capsys):
    classes = ("<script>", "[/b]:dog:", r"$\x{$", "{{7*7}}", "肺炎")
    scored = answers(40, 10, 5, classes, per_group=2)
    paths = [ROOT / "<iframe>\x1b[2J\udcff.png", Path("/private-folder/elsewhere.png")]
    failures = [(replace(scored.examples[0], path=path), f"{path} is cut") for path in paths]
    found = view(
        replace(scored, observed=replace(scored.observed, failures=failures)),
        classes,
        miss_caps={"<script>": 0.1},
        notes="**Bold** <object>",
    )
    table, data, page = outputs(found, capsys)
    assert not page.tags & {"script", "iframe", "object"}
    assert "strong" in page.tags
    assert data["classes"] == list(classes)
    assert all(name in table and name in page.text for name in (*classes, "elsewhere.png"))
    for text in (table, json.dumps(data, ensure_ascii=False), page.text):
        assert not [secret for secret in ("MRN", "private-folder") if secret in text]
    assert "\x1b[2J" not in table


def test_notes_are_markdown_that_loads_and_runs_nothing():
    page = Page(
        render_notes(
            "# Data\n- **one** `two`\n\n|a|\n|-|\n|![scan](https://example.org/a.png)|\n\n"
            "<img src=x onerror=y> [paper](https://example.org/p) [run](javascript:alert(1))\n"
            "![![inner](data:image/png;base64,AA) <b>](x) <https://example.org/bare>\n\n"
            "<script>alert(1)</script>"
        )
    )
    tables = {"table", "thead", "tbody", "tr", "th", "td"}
    assert page.tags == {"h4", "ul", "li", "strong", "code", "p", *tables}
    assert not page.links
    for text in ("scan", "paper (https://example.org/p)", "<script>", "example.org/bare"):
        assert page.text.count(text) == 1
