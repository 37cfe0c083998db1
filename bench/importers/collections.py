"""A test collection: documents, queries and relevance judgments, in BEIR's or TREC's files or any table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.importers.tables import NoColumnError, Row, column_of, read_rows, read_text
from bench.spec.errors import InputError, at

QUERY_ID = ("query_id", "qid", "topic")
DOCUMENT_ID = ("corpus_id", "doc_id", "docid", "document_id", "url")
CORPUS_ID = ("_id", "id", *DOCUMENT_ID)
DOCUMENT_TEXT = ("text", "description", "contents", "content", "body", "abstract", "passage")
QUERY_TEXT = ("query", "text", "question", "title")
GRADE = ("score", "relevance", "rel", "grade")
_TOPIC = re.compile(r"<num>\s*(?:Number:)?\s*([^<\s]+).*?<title>\s*(?:Topic:)?([^<]*)", re.DOTALL | re.IGNORECASE)


def read_corpus(path: Path, names: Sequence[str] = CORPUS_ID) -> list[dict[str, Any]]:
    """Each row is a document. Its `title` goes in front of its text. Ids must be unique, but rows with the same `url`
    are joined. A file without a header may have an id, a tab and the text on each line.
    """
    with at(str(path)):
        rows = list(map(_with_joined_sentences, _rows_or_pairs(path, names)))
        key = column_of(rows, names)
        others = [
            name
            for row in rows[:100]
            for name, value in row.cells.items()
            if name not in (key, "title") and isinstance(value, str) and value.strip()[200:]
        ]
        if others or not any("title" in row.cells for row in rows):  # then titles alone are not what was meant
            column_of(rows, DOCUMENT_TEXT)
        texts: dict[str, list[str]] = {}
        for row in rows:
            if not row.text(key):
                raise InputError(f"{row.place} has no {key}. Fill it in, or remove the row.")
            texts.setdefault(row.text(key), []).append(f"{row.text('title')} {row.text(*DOCUMENT_TEXT)}".strip())
        if key != "url":
            _require_unique(rows, [row.text(key) for row in rows])
        return [{"id": name, "text": " ".join(dict.fromkeys(parts)).strip()} for name, parts in texts.items()]


def _with_joined_sentences(row: Row) -> Row:
    """Some corpora give a text as a list of its sentences."""
    lists = {name: value for name in DOCUMENT_TEXT if isinstance(value := row.cells.get(name), list)}
    joined = {name: " ".join(value) for name, value in lists.items() if all(isinstance(each, str) for each in value)}
    return replace(row, cells=row.cells | joined) if joined else row


def read_pages(path: Path) -> list[dict[str, Any]]:
    """A corpus to build a generative retriever from, which returns URLs if it has any."""
    pages = read_corpus(path, ("url", *CORPUS_ID[:-1]))
    if empty := [page["id"] for page in pages if not page["text"]]:
        raise InputError(f"{path}: {empty[0]!r} has no title, text or description. Fill it in, or remove its row.")
    return pages


def read_queries(path: Path) -> list[dict[str, Any]]:
    """Each row is a query. Without ids, they are numbered from 1. A `.txt` file with one query on each line works too,
    and so do TREC's tagged topics, and lines of an id, a tab and the text.
    """
    with at(str(path)):
        rows, names = _topics(path) or _rows_or_pairs(path, QUERY_TEXT, lines_as="query"), ("id", "_id", *QUERY_ID)
        has_ids = any(name in row.cells for row in rows for name in names)
        ids = [row.text(*names) if has_ids else str(number) for number, row in enumerate(rows, 1)]
        for row, name in zip(rows, ids, strict=True):
            if not name or not row.text(*QUERY_TEXT):
                raise InputError(
                    f"{row.place} has {'an empty query' if name else 'no id'}. Fill it in, or remove the row."
                )
        _require_unique(rows, ids)
        return [{"id": name, "text": row.text(*QUERY_TEXT)} for row, name in zip(rows, ids, strict=True)]


def read_judgments(path: Path) -> list[dict[str, Any]]:
    """Each row grades one document for one query, with a whole number, as in BEIR. TREC's qrels work too: lines of a
    query, 0, a document and a grade.
    """
    with at(str(path)):
        try:
            rows = read_rows(path, QUERY_ID)
        except NoColumnError:
            if not (rows := _qrels(path)):
                raise
        columns = [column_of(rows, names) for names in (QUERY_ID, DOCUMENT_ID, GRADE)]
        seen: dict[tuple[str, str], tuple[int, Row]] = {}
        for row in rows:
            query, document, grade = map(row.text, columns)
            if not query or not document or not (whole := re.fullmatch(r"(-?\d{1,6})(?:[.,]0*)?", grade)):
                raise InputError(f"{row.place} needs a query's id, a document's id and a whole number for a grade.")
            earlier, first = seen.setdefault((query, document), (int(whole[1]), row))
            if earlier != int(whole[1]):
                raise InputError(f"{row.place} grades the pair of {first.place} again, differently. Remove one.")
        return [
            {"query": query, "document": document, "grade": grade} for (query, document), (grade, _) in seen.items()
        ]


def _lines(path: Path) -> list[tuple[str, str]]:
    """Those that are not blank, with their places. None of a binary file."""
    try:
        text = read_text(path)
    except InputError:
        return []
    return [(f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _rows_or_pairs(path: Path, keys: Sequence[str], lines_as: str | None = None) -> list[Row]:
    """TREC's and MS MARCO's files have no header: an id, a tab and the text."""
    lines = _lines(path)
    is_pairs = bool(lines) and re.match(r"[^\s{\[,;]+\t[^\t]*$", lines[0][1]) is not None
    try:
        return read_rows(path, keys, None if is_pairs else lines_as)
    except NoColumnError:
        if not is_pairs or not re.search(r"\d", lines[0][1].partition("\t")[0]):  # then it is some other header
            raise
    return [Row(place, dict(zip(("id", "text"), line.split("\t", 1), strict=False))) for place, line in lines]


def _topics(path: Path) -> list[Row]:
    """TREC's tagged topics, each with its title for a query."""
    text = "\n".join(line for _, line in _lines(path))
    found = _TOPIC.findall(text) if text.lstrip().startswith("<") else []
    return [Row(f"topic {name}", {"id": name, "query": " ".join(title.split())}) for name, title in found]


def _qrels(path: Path) -> list[Row]:
    """TREC's lines: a query, an unused field, a document and a grade. Empty if the file starts otherwise."""
    lines = [(place, line.split()) for place, line in _lines(path)]
    if not lines or len(lines[0][1]) not in (3, 4) or not lines[0][1][-1].lstrip("-").isdecimal():
        return []
    for place, cells in lines:
        if len(cells) != len(lines[0][1]):
            raise InputError(f"{place} has {len(cells)} fields, and {lines[0][0]} has {len(lines[0][1])}. Mend it.")
    return [Row(place, {"query_id": cells[0], "doc_id": cells[-2], "score": cells[-1]}) for place, cells in lines]


def _require_unique(rows: Sequence[Row], ids: Sequence[str]) -> None:
    first: dict[str, Row] = {}
    for row, name in zip(rows, ids, strict=True):
        if (earlier := first.setdefault(name, row)) is not row:
            raise InputError(f"{row.place} repeats the id {name!r} of {earlier.place}. Give each its own id.")
