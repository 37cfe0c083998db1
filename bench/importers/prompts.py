"""Users' prompts, byte for byte."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.importers.tables import Row, read_rows
from bench.spec.errors import InputError, at
from bench.spec.job import UNSENT

PROMPT = ("prompt", "question", "turns", "text")
# What else a request may have. Other fields, such as an id or a reference answer, only describe it.
_OF_A_REQUEST = (
    *("system", "system_prompt", "instruction", "context", "input", "documents", "messages", "image", "images"),
    *("tools", "response_format", "output_tokens", "max_tokens", "output_length", "temperature", "stop"),
)


def read_prompts(path: Path) -> list[dict[str, Any]]:
    """Each row is one prompt, which is sent byte for byte as one user message. A `.txt` file has one prompt on each
    line.

    Of a list of turns, as in MT-Bench, only the first is sent. The run warns of that, and of fields such as `system` or
    `tools`, which are not sent either. Token ids and messages with roles are refused.
    """
    with at(str(path)):
        return [_prompt(number, row) for number, row in enumerate(read_rows(path, PROMPT, lines_as="prompt"), 1)]


def _prompt(number: int, row: Row) -> dict[str, Any]:
    filled = [name for name, value in row.cells.items() if value not in (None, []) and str(value).strip()]
    column = next((name for name in PROMPT if name in filled), PROMPT[0])
    unsent = [name for name in filled if name in _OF_A_REQUEST]
    if isinstance(turns := row.cells.get(column), list):
        if not all(isinstance(turn, str) for turn in turns):
            raise InputError(f"{row.place} has token ids or messages for its {column}. Give the prompt as text.")
        row = replace(row, cells=row.cells | {column: turns[:1]})
        unsent += ["turns after the first"] if turns[1:] else []
    if not (text := row.whole(column)):
        raise InputError(f"{row.place} has no prompt. Fill it in, or remove the row.")
    fields = {"id": f"prompt-{number}", "prompt": text, "category": row.label("category"), UNSENT: unsent}
    return {name: value for name, value in fields.items() if value}
