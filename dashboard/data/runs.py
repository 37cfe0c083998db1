"""Stored runs as the pages show them, with more fields than the Client's records have."""

from dataclasses import replace
from datetime import UTC, datetime, tzinfo

from bench.spec.suite import on_server
from dashboard.data.shared import shared
from dashboard.formatting import words
from storage.database import Database
from storage.queries import browsing, queue, runs
from storage.records import Run, now

MAX_WORDS = 40  # of a search

find = runs.find
last_of_workload = runs.last_of_workload
samples = runs.samples
details = runs.details
pending = queue.pending
suites_with_results = browsing.suites


def search(
    db: Database, text: str = "", zone: tzinfo = UTC, *, suite: str = "", status: str = "", limit: int, skip: int = 0
) -> list[Run]:
    """The runs that have each word of the text, as it is stored or as a list shows it, newest first."""
    clocks = {str(datetime(now().year, month, 1, tzinfo=zone).tzname()).lower() for month in (1, 7)}
    typed = (word.rstrip(",") for word in text.lower().split())
    wanted = [word for word in typed if word not in ("", "·", *clocks)][:MAX_WORDS]
    engines = {kind: name for kind, name in words.SERVER_KINDS.items() if any(word in name.lower() for word in wanted)}
    wording = browsing.Wording(str(zone), words.ORIGINS, words.PURPOSES, engines)
    found = browsing.search(db, wanted, wording=wording, suite=suite, status=status, limit=limit, skip=skip)
    return with_server_kinds(db, found)


@shared
def latest(db: Database) -> list[Run]:
    """The last point of each workload, newest first."""
    return with_server_kinds(db, browsing.latest(db))


@shared
def with_trends(db: Database) -> list[Run]:
    """The last point of each workload, and then the last run of those whose runs are all excluded."""
    return latest(db) + with_server_kinds(db, browsing.wholly_excluded(db))


def with_server_kinds(db: Database, listed: list[Run]) -> list[Run]:
    """Lists of runs come without facts. This adds the one that a run's description needs."""
    served = [run.run_id for run in listed if on_server(run.settings)]
    kinds = browsing.fact_of_runs(db, served, "server_kind") if served else {}
    return [replace(run, facts={"server_kind": kinds[run.run_id]}) if run.run_id in kinds else run for run in listed]
