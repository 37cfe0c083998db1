"""The files that settings name, each kind with its reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.importers.collections import read_corpus, read_judgments, read_queries
from bench.importers.problems import read_problems
from bench.importers.tables import read_rows
from bench.spec.errors import InputError, at
from bench.spec.settings import Reach

_PROMPT = ("prompt", "question", "turns", "text")


def read_prompts(path: Path) -> list[dict[str, str]]:
    with at(str(path)):
        prompts = []
        for number, row in enumerate(read_rows(path, _PROMPT, lines_as="prompt"), 1):
            if not (text := row.text(*_PROMPT)):
                raise InputError(f"{row.place} has no prompt. Fill it in, or remove the row.")
            category = row.label("category")
            prompts.append({"id": f"prompt-{number}", "prompt": text} | ({"category": category} if category else {}))
        return prompts


READERS: dict[Reach, Callable[[Path], list[dict[str, Any]]]] = {
    "prompts": read_prompts,
    "problems": read_problems,
    "corpus": read_corpus,
    "queries": read_queries,
    "judgments": read_judgments,
}
