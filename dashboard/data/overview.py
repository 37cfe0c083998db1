"""What the overview shows besides the headline figures."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dashboard.data import incidents, runs
from dashboard.data.incidents import Described
from dashboard.data.shared import shared
from storage.database import Database
from storage.queries import browsing
from storage.records import MAIN_BRANCH, Delivery, Run, now

WEEK = timedelta(days=7)


@dataclass(frozen=True)
class Row:
    """A benchmark with one model on one kind of hardware."""

    run: Run  # the last one on main
    others: list[Run]  # the last run of each other workload that it has measured, newest first
    incidents: int  # that are open


@dataclass(frozen=True)
class Overview:
    new: list[Described]  # these two are the open incidents, the largest first
    older: list[Described]
    overdue: list[Described]
    failed: list[Run]  # each is its benchmark's last run. The newest comes first.
    gains: list[Described]  # this week's improvements
    doubtful_gains: list[Described]  # those whose outputs changed too
    undelivered: list[Delivery]
    pending: list[Run]
    rows: list[Row]  # those with open incidents first, then by name


def load_overview(db: Database, declared: Collection[str], since: datetime) -> Overview:
    """What came `since` then is new. A failure of a benchmark that is not `declared` is shown for a week."""
    still_open = incidents.still_open(db, since)
    worse = [each for each in still_open if each.lead.kind != "stale"]
    failed = [run for run in _last_failed(db) if run.benchmark in declared or run.queued_at > now() - WEEK]
    improvements = incidents.describe(db, incidents.improvements(db, now() - WEEK))
    return Overview(
        new=[each for each in worse if each.is_new(since)],
        older=[each for each in worse if not each.is_new(since)],
        overdue=[each for each in still_open if each.lead.kind == "stale"],
        failed=sorted(failed, key=lambda run: run.queued_at, reverse=True),
        gains=[each for each in improvements if not each.changed_outputs],
        doubtful_gains=[each for each in improvements if each.changed_outputs],
        undelivered=incidents.undelivered_notices(db),
        pending=runs.pending(db),
        rows=_rows(runs.latest(db), worse),
    )


@shared
def _last_failed(db: Database) -> list[Run]:
    return browsing.last_ended(db, only_failed=True)


def _rows(latest: Sequence[Run], worse: Sequence[Described]) -> list[Row]:
    """A workload with an open incident has a row, even if a later run had other settings."""
    alerted = Counter(each.run.workload_id for each in worse if each.run)
    groups: dict[tuple[str, ...], list[Run]] = {}
    for run in latest:
        if run.branch == MAIN_BRANCH:
            where = (str(run.settings.get(name) or "") for name in ("model", "server", "environment"))
            groups.setdefault((run.benchmark, *where, run.hardware or ""), []).append(run)
    rows = []
    for _, (last, *earlier) in sorted(groups.items()):
        rows.append(Row(last, [run for run in earlier if not alerted[run.workload_id]], alerted[last.workload_id]))
        rows += (Row(run, [], alerted[run.workload_id]) for run in earlier if alerted[run.workload_id])
    return sorted(rows, key=lambda row: not row.incidents)
