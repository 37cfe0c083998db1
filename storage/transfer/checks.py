"""Refuses an import that is damaged, or that contradicts what is stored."""

from typing import Any, get_args

from storage.connection import quoted
from storage.database import Database
from storage.migrate import newest_format
from storage.records import PENDING, Origin, Purpose, Status
from storage.transfer.arriving import RESULTS, STORED, count

_ENDED = tuple(status for status in get_args(Status) if status not in PENDING)
_OBJECTS = ("settings", "labels", "identity", "facts", "needs", "units")


class MergeError(Exception):
    """The file does not go with what is stored, or is damaged. The message says which."""


class ApartError(MergeError):
    """The new results of known benchmarks would continue no trend."""

    def __init__(self, apart: dict[str, list[str]]) -> None:
        self.apart = apart


def read_header(db: Database) -> dict[str, Any]:
    match db.select(lambda data: data, "SELECT data::JSON AS data FROM given WHERE record = 'export' LIMIT 1"):
        case [{"format": int(version)} as header]:
            if version > newest_format():
                raise MergeError(f"the export has format {version}, from a newer Inferwatch. Upgrade Inferwatch.")
            return dict(header)
    raise MergeError("the export has lost its row of the kind `export`. Import it as it was written.")


def find_apart(db: Database, import_id: str) -> dict[str, list[str]]:
    """The known benchmarks whose new results join none of their series, each with what differs from its nearest setup.

    Call it before anything is stored. A new branch does not count, since each branch has its own series.
    """
    query = """
        WITH joining AS (
            SELECT DISTINCT run_id FROM arriving SEMI JOIN store.series USING (series_id) WHERE record = 'result'
        ), new AS (
            SELECT benchmark, min(run_id) AS run_id FROM touched SEMI JOIN fresh USING (run_id)
            GROUP BY benchmark HAVING NOT bool_or(run_id IN (FROM joining))
        )
        SELECT new.benchmark, own.data::JSON -> 'identity' AS identity, old.identity AS known
        FROM new JOIN (FROM arriving WHERE record = 'run') AS own USING (run_id)
        JOIN (
            SELECT benchmark, any_value(identity) AS identity, max(started_at) AS started_at FROM store.runs
            WHERE workload_id IS NOT NULL AND import_id IS DISTINCT FROM ? GROUP BY benchmark, workload_id
        ) AS old ON old.benchmark = new.benchmark
        ORDER BY old.started_at DESC
    """
    apart: dict[str, list[str]] = {}
    for row in db.rows(query, import_id):
        new, known = row["identity"], row["known"]
        differing = sorted(name for name in new | known if new.get(name) != known.get(name))
        apart[row["benchmark"]] = min(apart.get(row["benchmark"], differing), differing, key=len)
    return {benchmark: differing for benchmark, differing in apart.items() if differing != ["branch"]}


def check_results(db: Database) -> int:
    """Returns how many of the results are stored already."""
    if count(db, "arriving ANTI JOIN touched USING (run_id) WHERE record IN ('result', 'sample', 'detail', 'check')"):
        raise MergeError("the export has records without their run. Import it as it was written.")
    twice = f"(SELECT run_id {RESULTS} GROUP BY run_id, series_id HAVING count(*) > 1)"
    damaged = f"({RESULTS}) WHERE json_type(params) <> 'OBJECT' OR better NOT IN ('higher', 'lower')"
    if count(db, twice) or count(db, damaged):
        raise MergeError("the export has a result twice, or a damaged one. Import it as it was written.")
    query = f"""
        SELECT metric, old.unit AS old_unit, new.unit
        FROM ({RESULTS}) AS new JOIN store.series AS old USING (series_id, metric)
        WHERE coalesce(new.unit, '') <> old.unit LIMIT 1
    """
    for clash in db.rows(query):
        raise MergeError(
            "{metric} is stored with the unit {old_unit!r}, and here has {unit!r}. Make the file agree, or remove the "
            "earlier import.".format(**clash)
        )
    both = f"({RESULTS}) AS new JOIN ({STORED}) AS old USING (run_id, series_id)"
    query = f"""
        SELECT metric, run_id, old.value AS before, new.value, import_id FROM {both}
        WHERE (old.value IS NULL) <> (new.value IS NULL)
           OR abs(old.value - new.value) > 1e-9 * abs(old.value) -- a spreadsheet keeps fewer digits
        LIMIT 1
    """
    for clash in db.rows(query):
        remedy = f"remove the import {clash['import_id']} first" if clash["import_id"] else "leave that run out"
        raise MergeError(
            f"{clash['metric']} is {clash['value']} here, and {clash['before']} in the stored run {clash['run_id']} "
            f"of the same work and time. If this is a correction, {remedy}; if it is another run, give it its own time."
        )
    return count(db, both)


def check_runs(db: Database, import_id: str) -> None:
    """Checks the stored runs of the import. Pages rely on their form, and a run's id names its log."""
    right = [f"json_type({name}) = 'OBJECT'" for name in _OBJECTS] + [
        f"status IN {_ENDED} AND json_type(warnings) = 'ARRAY'",
        f"origin IN {get_args(Origin)} AND purpose IN {get_args(Purpose)}",
        "regexp_full_match(run_id, '[0-9a-z-]+') AND (status <> 'succeeded' OR started_at IS NOT NULL)",
    ]
    if count(db, f"store.runs WHERE import_id = {quoted(import_id)} AND ({' AND '.join(right)}) IS NOT TRUE"):
        raise MergeError("the export has a damaged run. Import it as it was written.")


def check_experiments(db: Database, rows: str) -> None:
    """An experiment that had not ended would be resumed here, and run whatever the file says."""
    right = f"""
        status IN {_ENDED} AND origin IN {get_args(Origin)} AND regexp_full_match(experiment_id, '[0-9a-z-]+')
        AND json_type(plan) = 'OBJECT' AND json_type(variants) = 'ARRAY' AND json_type(alert_ids) = 'ARRAY'
        AND (finding IS NULL OR json_type(finding) = 'OBJECT')
    """
    if count(db, f"({rows}) WHERE ({right}) IS NOT TRUE"):
        raise MergeError("the export has a damaged experiment. Import it as it was written.")
