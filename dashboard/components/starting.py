"""Queues a run or an experiment for a button. The same request within a few seconds is a double click."""

import threading
import time
from collections.abc import Callable

from bench.scheduling.request import RunRequest
from bench.service.client import ExperimentRequest
from bench.service.records import ExperimentRecord, RunRecord
from dashboard.state import client

DOUBLE_CLICK_SECONDS = 3.0

_lock = threading.Lock()
_last_click: tuple[object, str, float] = None, "", 0.0  # what it asked for, the id of what it started, and when


def submit_once(request: RunRequest) -> str:
    """Returns the run's id."""
    return _once(request, lambda: client().enqueue(request)[0], client().get_run)


def start_once(request: ExperimentRequest) -> str:
    """Returns the experiment's id."""
    return _once(request, lambda: client().start_experiment(request).experiment_id, client().get_experiment)


def _once(request: object, start: Callable[[], str], find: Callable[[str], RunRecord | ExperimentRecord]) -> str:
    global _last_click
    with _lock:
        last, started, moment = _last_click
        is_repeat = (client().home, request) == last and time.monotonic() - moment <= DOUBLE_CLICK_SECONDS
        if not is_repeat or find(started).status == "cancelled":
            started = start()
            _last_click = (client().home, request), started, time.monotonic()
        return started
