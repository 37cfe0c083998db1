"""Users' prompts and corpora."""

import unicodedata
from pathlib import Path

from bench.importers.tables import read_rows
from bench.spec.errors import InputError, at

_PROMPT = ("prompt", "question", "turns", "text")
MAX_CATEGORY = 60
_URL = ("url", "id", "_id")
_TEXT = ("text", "description")


def read_prompts(path: Path) -> list[dict[str, str]]:
    with at(str(path)):
        prompts = []
        for number, row in enumerate(read_rows(path, _PROMPT, lines_as="prompt"), 1):
            if not (text := row.text(*_PROMPT)):
                raise InputError(f"{row.place} has no prompt. Fill it in, or remove the row.")
            category = _label(row.text("category"))
            prompts.append({"id": f"prompt-{number}", "prompt": text} | ({"category": category} if category else {}))
        return prompts


def _label(text: str) -> str:
    """In one spelling, so that a category is not split by how it was typed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")[:MAX_CATEGORY]


def read_corpus(path: Path) -> dict[str, str]:
    """Text by URL. A title goes in front of the text, and the rows of one URL are joined."""
    with at(str(path)):
        rows = read_rows(path, _URL)
        key = next(name for name in _URL if any(name in row.cells for row in rows))
        texts: dict[str, list[str]] = {}
        for row in rows:
            url, text = row.text(key), f"{row.text('title')} {row.text(*_TEXT)}".strip()
            if not url or not text:
                missing = "title, text or description" if url else key
                raise InputError(f"{row.place} has no {missing}. Fill it in, or remove the row.")
            texts.setdefault(url, []).append(text)
        return {url: " ".join(dict.fromkeys(parts)) for url, parts in texts.items()}
