"""Writes each verdict as it comes, so that the output is true whenever the command is killed."""

import json
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from .check import Check, Verdict

MAX_LOG_BYTES = 100_000  # that are kept of the end of each log
MAX_REASON = 300  # characters in the summary
FAILED, INCOMPLETE = 1, 3  # exit statuses


def _line(check: Check, verdict: Verdict) -> str:
    reason = " ".join(verdict.reason.split())[:MAX_REASON]
    return f"{verdict.status:8}{check.name:28}{verdict.seconds:4.0f} s  {reason}".rstrip()


class Report:
    """summary.txt has the verdicts; results.jsonl and log.txt also have every check's figures and output."""

    def __init__(self, out: Path, heading: str, checks: Sequence[Check]) -> None:
        self._out, self._heading, self._checks = out, heading, checks
        self._lock, self._start = threading.Lock(), time.monotonic()
        self.verdicts = {check.name: Verdict("skipped", "the command ended first") for check in checks}
        for earlier in ("results.jsonl", "log.txt", "profile-*.txt", "trace-*.json.gz"):
            for file in out.glob(earlier):
                file.unlink()
        self._write_summary()

    def add(self, check: Check, verdict: Verdict, logs: Sequence[Path]) -> None:
        with self._lock:
            self.verdicts[check.name] = verdict
            with (self._out / "results.jsonl").open("a") as results:
                print(json.dumps({"check": check.name, "alone": check.is_alone, **asdict(verdict)}), file=results)
            with (self._out / "log.txt").open("a") as log:
                print(f"\n==== {check.name}: {verdict.status} {verdict.reason}", *verdict.figures, sep="\n", file=log)
                for path in logs:
                    text = path.read_bytes()[-MAX_LOG_BYTES:].decode(errors="replace")
                    log.write(f"---- {path.name}\n{text}" if text else "")
            self._write_summary()
            print(_line(check, verdict), flush=True)

    def summary(self) -> str:
        """Only a check that ran alone has its figures here."""
        lines = [self._heading, ""]
        for check in self._checks:
            verdict = self.verdicts[check.name]
            lines.append(_line(check, verdict))
            lines += [f"{'':10}{line}" for line in verdict.figures] if check.is_alone else []
        counts = Counter(verdict.status for verdict in self.verdicts.values())
        totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
        return "\n".join([*lines, "", f"{totals}, in {time.monotonic() - self._start:.0f} s"])

    def exit_status(self) -> int:
        statuses = {verdict.status for verdict in self.verdicts.values()}
        return FAILED if "failed" in statuses else INCOMPLETE if "skipped" in statuses else 0

    def _write_summary(self) -> None:
        (self._out / "summary.txt").write_text(self.summary() + "\n")
