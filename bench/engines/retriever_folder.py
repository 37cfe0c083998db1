"""The small files of a generative retriever, beside its model and its table: sizes and reference lists."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from bench.engines.hub import read_json
from bench.spec.errors import RunError

SIZES_FILE = "retriever.json"
REFERENCE_FILE = "smoke_test.json"


@dataclass(frozen=True)
class Sizes:
    """The vocabulary is the text tokens, then the codes of level 0, then those of level 1.

    The defaults are Octen-WebGR's, whose folder does not state them.
    """

    text_tokens: int = 151_936
    codes: int = 65_536
    max_query_tokens: int = 32


@dataclass(frozen=True)
class Reference:
    query: str
    urls: list[str]


def read_sizes(folder: Path) -> Sizes:
    stated = _object(folder / SIZES_FILE) if (folder / SIZES_FILE).exists() else {}
    sizes = {field.name: stated[field.name] for field in fields(Sizes) if field.name in stated}
    for name, value in sizes.items():
        if type(value) is not int or value < 1:
            raise RunError(f"{folder / SIZES_FILE}: {name} must be a whole number above 0; got {value!r}.")
    return Sizes(**sizes)


def read_references(folder: Path, table_rows: int) -> tuple[list[Reference], str]:
    """Also the dtype that made them. Octen-WebGR's, which do not say, come from bfloat16."""
    path = folder / REFERENCE_FILE
    stated = _object(path)
    if type(rows := stated.get("table_rows")) is not int or not isinstance(cases := stated.get("cases"), list):
        raise RunError(f"{path} needs table_rows, and cases that each have a query and a top20.")
    if rows != table_rows:
        raise RunError(f"The table has {table_rows:,} rows and {path} expects {rows:,}. Fetch the folder again.")
    if not cases:
        raise RunError(f"{path} has no cases. Add some, or give queries.")
    for number, case in enumerate(cases, 1):
        match case:
            case {"query": str(), "top20": [_, *_] as urls} if all(isinstance(url, str) for url in urls):
                continue
        raise RunError(f"{path}: case {number} needs a query, and a list of URLs as its top20.")
    return [Reference(case["query"], case["top20"]) for case in cases], str(stated.get("dtype", "bfloat16"))


def write_sizes(folder: Path, sizes: Sizes, provenance: dict[str, object]) -> None:
    (folder / SIZES_FILE).write_text(json.dumps(asdict(sizes) | provenance, indent=1))


def write_references(folder: Path, table_rows: int, references: Sequence[Reference]) -> None:
    cases = [{"query": reference.query, "top20": reference.urls} for reference in references]
    content = {"table_rows": table_rows, "dtype": "float32", "cases": cases}
    (folder / REFERENCE_FILE).write_text(json.dumps(content, indent=1))


def _object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise RunError(f"{path} must hold a JSON object.")
    return content
