"""Runs checks in order, each in its own process, so that a failure, a crash or a hang costs one check."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby

import psutil

from . import child
from .check import Check, Setup, Verdict
from .report import Report

POLL_SECONDS = 0.1
STACK_SECONDS = 0.5  # for aborted processes to print where they were
KILL_SECONDS = 5.0  # a process that is stuck in a driver outlasts even SIGKILL


@dataclass(frozen=True)
class Runner:
    setup: Setup
    report: Report
    variables: Mapping[str, str]
    jobs: int  # how many checks may run side by side
    deadline: float  # by time.monotonic
    interrupted: threading.Event = field(default_factory=threading.Event)

    def run(self, checks: Sequence[Check]) -> None:
        started: dict[str, Future[Verdict]] = {}
        for is_alone, group in groupby(checks, lambda check: check.is_alone):
            with ThreadPoolExecutor(1 if is_alone else self.jobs) as pool:
                for check in group:
                    needs = {name: started[name] for name in check.needs}
                    started[check.name] = pool.submit(self._run_and_report, check, needs)
        for each in started.values():
            each.result()

    def _run_and_report(self, check: Check, needs: Mapping[str, Future[Verdict]]) -> Verdict:
        (folder := self.setup.folder / check.name).mkdir()
        lacking = [name for name, each in needs.items() if each.result().status != "passed"]
        start = time.monotonic()
        if cause := self._why_stop():
            verdict = Verdict("skipped", f"not started, since {cause}")
        elif lacking:
            verdict = Verdict("skipped", f"it needs {lacking[0]}, which did not pass")
        else:
            verdict = self._in_a_process(check, replace(self.setup, folder=folder))
        figures = file.read_text().splitlines() if (file := folder / child.FIGURES).exists() else []
        verdict = replace(verdict, seconds=round(time.monotonic() - start, 1), figures=figures)
        self.report.add(check, verdict, sorted(folder.glob("*.log")))
        return verdict

    def _why_stop(self) -> str:
        if self.interrupted.is_set():
            return "the command was interrupted"
        return "the deadline had passed" if time.monotonic() >= self.deadline else ""

    def _in_a_process(self, check: Check, setup: Setup) -> Verdict:
        command = [sys.executable, "-m", child.__name__, check.function, setup.to_json(), json.dumps(check.arguments)]
        own = {"TMPDIR": str(setup.folder), "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
        if not check.is_alone:
            own["OMP_NUM_THREADS"] = "1"  # idle threads would spin on the others' cores
        with (setup.folder / "check.log").open("wb") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.variables, **own},
                start_new_session=True,
            )
        limit = time.monotonic() + check.limit_s
        try:
            while process.poll() is None:
                if time.monotonic() > limit:
                    return Verdict("failed", f"stopped after its {check.limit_s:g} s; the log shows where it was")
                if cause := self._why_stop():
                    return Verdict("skipped", f"stopped before its end, since {cause}")
                time.sleep(POLL_SECONDS)
        finally:
            _stop(process)
        if (code := process.returncode) < 0:
            return Verdict("failed", f"its process died of a signal ({signal.strsignal(-code)})")
        if code or not (file := setup.folder / child.VERDICT).exists():
            return Verdict("failed", f"its process exited with status {code} before the check had ended")
        return Verdict(**json.loads(file.read_text()))


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """On SIGABRT, Python prints its stacks. The descendants go first, since their parent copies their output."""
    descendants: list[psutil.Process] = []
    if process.poll() is None:
        descendants = (own := psutil.Process(process.pid)).children(recursive=True)
        for group in (descendants, [own]):
            _send(signal.SIGABRT, group)
            time.sleep(STACK_SECONDS)
    _send(signal.SIGKILL, descendants)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(KILL_SECONDS)


def _send(number: signal.Signals, processes: Sequence[psutil.Process]) -> None:
    for each in processes:
        with contextlib.suppress(psutil.Error):
            each.send_signal(number)
