"""A query's answer as text, for the terminal and for downloads."""

import csv
import io
import json

from storage.sandbox import Answer


def cell_text(cell: object) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def as_csv(answer: Answer) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def safe(cell: object) -> str:
        if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
            return f"'{cell}"
        return "" if cell is None else cell_text(cell)

    text = io.StringIO()
    csv.writer(text).writerows([safe(cell) for cell in row] for row in (answer.columns, *answer.rows))
    return text.getvalue()
