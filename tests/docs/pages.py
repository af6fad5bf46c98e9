"""Reads README.md and the pages under docs/."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(x.relative_to(ROOT).as_posix() for x in ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Sample:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))


def samples(page):
    """Fenced or indented. An indented one that starts with a command is taken for shell."""
    for token in _tokens(page):
        if token.type == "fence":
            yield Sample(page, token.map[0] + 2, token.info.strip(), token.content)
        elif token.type == "code_block":
            is_shell = re.match(r"(featherweight|python|pip|make) ", token.content)
            yield Sample(page, token.map[0] + 1, "sh" if is_shell else "", token.content)


def _inline(page, *kinds):
    return [child for token in _tokens(page) for child in token.children or () if child.type in kinds]


def spans(page):
    """What is in backticks."""
    return [child.content for child in _inline(page, "code_inline")]


def links(page):
    return [child.attrs.get("href") or child.attrs["src"] for child in _inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub names them."""
    tokens, seen, found = _tokens(page), Counter(), set()
    for index in (index for index, token in enumerate(tokens) if token.type == "heading_open"):
        words = "".join(x.content for x in tokens[index + 1].children if x.type in ("text", "code_inline"))
        name = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found
