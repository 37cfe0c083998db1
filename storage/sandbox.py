"""Runs a user's SQL in a child process that can be killed, on a read-only snapshot.

Guards inside the owner would not do: a SELECT can hide a DELETE, and a query can outrun DuckDB's own limits.
"""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_ROWS = 100_000
MAX_SECONDS = 30.0
MAX_AT_ONCE = 2
WAIT_SECONDS = 10.0
_TURNS = threading.BoundedSemaphore(MAX_AT_ONCE)


class QueryError(Exception):
    """The query is wrong, or too much."""


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    types: list[str]
    rows: list[list[Any]]  # JSON values; times are ISO text
    cut: bool  # there were more rows than the limit


def run_query(snapshot: Path, query: str, max_rows: int = MAX_ROWS, seconds: float = MAX_SECONDS) -> Answer:
    try:
        query.encode()
    except UnicodeEncodeError:
        raise QueryError("The query holds bytes that are no text here. Type it in a terminal set to UTF-8.") from None
    request = json.dumps({"snapshot": str(snapshot), "query": query, "max_rows": max_rows, "seconds": seconds})
    command = [sys.executable, "-P", "-m", "storage.sandbox_child"]
    if not _TURNS.acquire(timeout=WAIT_SECONDS):  # together they could take all of the memory
        raise QueryError(f"{MAX_AT_ONCE} other queries are running, and no more may. Try again in a moment.")
    try:
        child = subprocess.run(command, input=request, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise QueryError(f"The query was stopped after {seconds:g} s. Filter or aggregate more.") from None
    finally:
        _TURNS.release()
    if child.returncode:
        raise QueryError("The query crashed, most likely for want of memory. Filter or aggregate more.")
    reply = json.loads(child.stdout)
    if "error" in reply:
        raise QueryError(reply["error"])
    return Answer(**reply)
