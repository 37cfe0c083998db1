"""MkDocs checks the links within docs/. It does not see these files, which are read on the repository's site."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def tokens_of(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def anchors_of(path):
    tokens = tokens_of(path)
    headings = (tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in parts) for parts in headings)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(path):
    parts = (part for token in tokens_of(path) for part in token.children or ())
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        url = urlsplit(link)
        target = path.parent / unquote(url.path) if url.path else path
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors_of(target))):
            yield link


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_relative_links_resolve(name):
    assert list(broken_links(ROOT / name)) == []


def test_a_missing_file_or_anchor_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## What's `new`?\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n[a](#top) [b](other.md#whats-new) [c](https://example.com/x) [d](other.md#old) ![e](gone.png)"
    )
    assert list(broken_links(page)) == ["other.md#old", "gone.png"]
