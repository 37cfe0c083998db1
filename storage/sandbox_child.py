"""The process that a user's query runs in: a JSON request on standard input, a JSON reply on standard output."""

import json
import math
import os
import re
import resource
import signal
import sys
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

from storage.connection import connect

MEMORY_BYTES = 2 << 30
MAX_REPLY_BYTES = 100 << 20
QUERY_GB = 1
_LOCKDOWN = f"""
    SET enable_progress_bar = false;
    SET memory_limit = '{QUERY_GB}GB';
    SET temp_directory = '';
    SET python_enable_replacements = false;
    SET enable_external_access = false;
    SET lock_configuration = true;
"""
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE_INTO", "ALTER", "DROP", "COPY", "EXPORT", "ATTACH"}
_ONLY_READS = (
    "Queries can only read. To take a run off the trends, exclude it on its page; to take back an import, use "
    "`inferwatch import --remove`."
)
_TOO_LARGE = (
    f"The query needs more than its {QUERY_GB} GB of memory. Filter or aggregate more, or select fewer columns."
)


def answer(snapshot: str, query: str, max_rows: int) -> dict[str, Any]:
    connection = connect(Path(snapshot), read_only=True)
    connection.execute(_LOCKDOWN)
    if not (kinds := {each.type.name for each in connection.extract_statements(query)}):
        return {"error": "The query is empty. Try: SELECT * FROM results LIMIT 10"}
    try:
        cursor = connection.execute(query)
    except duckdb.Error as error:
        # DuckDB would say that a view is no table. A query that creates a temporary table may write to that.
        if (kinds & _WRITES and "CREATE" not in kinds) or re.search("in read-only mode|base table", str(error)):
            return {"error": _ONLY_READS}
        raise
    names, types = (
        [column[0] for column in cursor.description],
        [str(column[1]) for column in cursor.description],
    )
    rows = cursor.fetchmany(max_rows + 1)
    cells = [[_plain(cell, kind) for cell, kind in zip(row, types, strict=True)] for row in rows[:max_rows]]
    return {"columns": _distinct(names), "types": types, "rows": cells, "cut": len(rows) > max_rows}


def _distinct(names: list[str]) -> list[str]:
    """A join can give two columns one name, and as keys of an object one would be lost."""
    used: list[str] = []
    for name in names:
        numbered = (f"{name}_{n}" for n in range(1, len(names) + 1))
        used.append(name if name not in used else next(n for n in numbered if n not in used + names))
    return used


def _plain(value: Any, kind: str = "") -> Any:
    if kind == "JSON" and value is not None:
        return _plain(json.loads(value))
    if isinstance(value, float | Decimal):
        return float(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str | int | None) else str(value)


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(math.ceil(request.pop("seconds")) + 5)  # ends us even if the parent was killed meanwhile
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # DuckDB exempts the files beside the snapshot from its ban
    if sys.platform == "linux":  # macOS does not enforce it
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    try:
        reply = json.dumps(answer(**request))
    except (duckdb.OutOfMemoryException, MemoryError):  # DuckDB's own advice is to change settings that are locked
        reply = json.dumps({"error": _TOO_LARGE})
    except (duckdb.Error, ValueError, OverflowError) as error:
        reply = json.dumps({"error": str(error)})
    if len(reply) > MAX_REPLY_BYTES:
        reply = json.dumps({"error": f"The result is over {MAX_REPLY_BYTES >> 20} MB. Select fewer rows or columns."})
    sys.stdout.write(reply)


if __name__ == "__main__":
    main()
