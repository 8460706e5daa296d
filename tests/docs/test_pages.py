"""What holds for every page: its examples are run, and its links lead somewhere."""

import re
from importlib import import_module
from urllib.parse import unquote, urlsplit

import pytest

from dropweights.server.settings import Settings
from tests.docs.pages import MARKDOWN, PAGES, TESTED, block, blocks, read
from tests.requirements import ROOT

NOT_RUN = {
    ("README.md", "make demo"): "installs, and would run these tests again",
    ("docs/architecture.md", "--demonstration"): "trains on the public data for a long time",
    ("docs/gpu.md", "--device cuda"): "installs, and needs a GPU",
    ("docs/gpu.md", "benchmarks.gpu"): "installs, and needs a GPU",
    ("docs/operating.md", "docker build"): "needs Docker",
    ("docs/operating.md", "docker compose"): "needs Docker",
    ("docs/operating.md", "helm install"): "needs a cluster that runs pods",
    ("docs/triton.md", "docker run"): "needs Docker and a GPU",
}


@pytest.fixture(scope="module")
def tested():
    """Whichever tests were selected, importing their modules tells which blocks they take."""
    for path in ROOT.glob("tests/**/test_*.py"):
        if "tests.docs.pages import" in path.read_text(encoding="utf-8"):
            import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    return TESTED


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_either_run_or_excused(page, tested):
    excused = {block(*key) for key in NOT_RUN if key[0] == page}
    assert not excused & tested
    left = sorted(it.line for it in set(blocks(page)) - tested - excused)
    assert not left, f"{page}: give the blocks at lines {left} to a test, with `examples`"


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = MARKDOWN.parse(read(page))
    titles = [tokens[at + 1].content for at, it in enumerate(tokens) if it.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for token in MARKDOWN.parse(read(page)):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield urlsplit(target)


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    for link in (it for it in links(page) if not it.scheme):
        target = ((ROOT / page).parent / unquote(link.path)).resolve() if link.path else ROOT / page
        assert target.exists(), link.geturl()
        assert not link.fragment or unquote(link.fragment) in anchors(target), link.geturl()


def test_the_readme_lists_every_page():
    listed = {link.path for link in links("README.md")}
    assert {f"docs/{path.name}" for path in ROOT.glob("docs/*.md")} <= listed


def test_the_server_reference_has_every_flag():
    flags = set(re.findall(r"`--([a-z-]+)", read("docs/server.md")))
    assert flags == {name.replace("_", "-") for name in Settings.model_fields}
