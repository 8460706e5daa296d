"""A release's notes, from Markdown to HTML that loads nothing, runs nothing and links nowhere."""

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_BELOW = 3
"""The notes' headings go this many levels down, below those of the page."""


def render_notes(notes: str) -> Markup:
    """Raw HTML is shown as text, an image as its description, and a link with its address."""
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    tokens = parser.parse(notes)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + _BELOW, 6)}"
        if token.children:
            token.children = _without_addresses(token.children)
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _without_addresses(inline: list[Token]) -> list[Token]:
    kept, address = [], ""
    for token in inline:
        if token.type == "link_open":
            address = "" if token.markup == "autolink" else f" ({token.attrs['href']})"
        elif token.type in ("link_close", "image"):
            text = token.content if token.type == "image" else address
            kept.append(Token("text", "", 0, content=text))
        else:
            kept.append(token)
    return kept
