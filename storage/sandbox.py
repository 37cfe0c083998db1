"""Runs a user's SQL in a child process that can be killed, on a read-only snapshot.

Guards inside the owner would not do: a SELECT can hide a DELETE, and a query can outrun DuckDB's own limits.
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_ROWS = 100_000
MAX_SECONDS = 30.0
MAX_AT_ONCE = 2  # together they could take all of the memory
QUICK_SECONDS = 5.0  # for one more, so that long queries do not hold up a short one
WAIT_SECONDS = 10.0
POLL_SECONDS = 0.1
_PLACES, _QUICK_PLACE = threading.BoundedSemaphore(MAX_AT_ONCE), threading.BoundedSemaphore(1)

Poll = Callable[[], object]  # it is called ten times a second, and stops the query by raising


class QueryError(Exception):
    """The query is wrong, or too much."""


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    types: list[str]
    rows: list[list[Any]]  # JSON values; times are ISO text
    cut: bool  # there were more rows than the limit


def run_query(
    snapshot: Path,
    query: str,
    max_rows: int = MAX_ROWS,
    seconds: float = MAX_SECONDS,
    *,
    poll: Poll | None = None,
    only_finite: bool = True,
) -> Answer:
    """With `only_finite`, infinity and NaN become None, since JSON has neither."""
    try:
        query.encode()
    except UnicodeEncodeError:
        raise QueryError("The query holds bytes that are no text here. Type it in a terminal set to UTF-8.") from None
    request = {"snapshot": str(snapshot), "query": query, "max_rows": max_rows, "seconds": seconds}
    output = _in_turn(json.dumps(request), seconds, poll or (lambda: None))
    reply = json.loads(output, parse_constant=(lambda _: None) if only_finite else float)
    if "error" in reply:
        raise QueryError(reply["error"])
    return Answer(**reply)


def _in_turn(request: str, seconds: float, poll: Poll) -> str:
    """While long queries have the places, this one is tried once in the quick place, and otherwise waits."""
    deadline, is_tried = time.monotonic() + WAIT_SECONDS, False
    while True:
        with _place(_PLACES) as is_free:
            if is_free:
                if (output := _ask_child(request, seconds, poll)) is None:
                    raise QueryError(f"The query was stopped after {seconds:g} s. Filter or aggregate more.")
                return output
        with _place(_QUICK_PLACE) as is_free:
            if is_free and not is_tried:
                if (output := _ask_child(request, min(seconds, QUICK_SECONDS), poll)) is not None:
                    return output
                deadline, is_tried = time.monotonic() + WAIT_SECONDS, True
        if time.monotonic() >= deadline:
            raise QueryError(f"{MAX_AT_ONCE} other queries are running, and no more long ones may. Try again soon.")
        poll()
        time.sleep(POLL_SECONDS)


@contextmanager
def _place(places: threading.Semaphore) -> Iterator[bool]:
    """Holds one if one is free, and says whether that is so."""
    is_free = places.acquire(blocking=False)
    try:
        yield is_free
    finally:
        if is_free:
            places.release()


def _ask_child(request: str, seconds: float, poll: Poll) -> str | None:
    """The child's output, or None if its time ran out. However this ends, the child has ended too."""
    command, deadline = [sys.executable, "-P", "-m", "storage.sandbox_child"], time.monotonic() + seconds
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as child, ThreadPoolExecutor(1) as pool:
        try:
            exchange = pool.submit(child.communicate, request)
            while not wait([exchange], POLL_SECONDS).done:
                poll()
                if time.monotonic() >= deadline:
                    return None
        finally:
            child.kill()
    if child.returncode:
        raise QueryError("The query crashed, most likely for want of memory. Filter or aggregate more.")
    return str(exchange.result()[0])
