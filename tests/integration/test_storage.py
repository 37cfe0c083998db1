import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from storage import database, sandbox
from storage.connection import FILE_NAME
from storage.database import Database
from storage.errors import StorageError
from storage.opening import copy_file
from storage.queries import browsing, history, runs
from storage.queries.examples import EXAMPLES
from storage.records import now
from storage.sandbox import QueryError, run_query
from tests.support.helpers import ENDLESS, FIRST_NIGHT, store_run

VIEWS = {
    "runs": "run_id benchmark suite status trigger worker hardware queued_at started_at finished_at settings labels "
    "facts error commit branch warnings disturbed",
    "results": "run_id series_id started_at benchmark suite model engine hardware metric params value unit better "
    "ci_low ci_high n branch disturbed",
    "samples": "run_id case_id arm params metric value",
    "details": "run_id case_id arm params kind data",
    "checks": "run_id name params passed message",
    "alerts": "alert_id series_id benchmark metric kind state run_id started_at value_before value_after change_pct "
    "message",
}


def rows(db, query):
    return run_query(db.snapshot(), query).rows


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_columns(db, view):
    assert set(VIEWS[view].split()) <= set(run_query(db.snapshot(), f"FROM {view}").columns)


def test_a_run_comes_back_whole_with_its_text_as_it_was(db):
    text = "'); DROP TABLE store.runs; -- naïve 😀"
    run = store_run(db, text=text, seed=7)
    assert (run.settings["seed"], run.hardware, run.warnings) == (7, "Stub CPU", [text])
    assert runs.details(db, run.run_id)[0].data["output"] == text
    assert [sample.value for sample in runs.samples(db, run.run_id)] == list(range(97, 104))
    assert rows(db, "SELECT started_at, value, ci_low, ci_high, n FROM results") == [
        ["2026-01-01T02:00:00", 100, 97, 103, 7]
    ]


def test_times_are_utc_whatever_the_machines_zone(db, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert rows(db, "SELECT TIMESTAMPTZ '2026-01-01 09:00+09'::TIMESTAMP") == [["2026-01-01T00:00:00"]]


def test_a_run_is_stored_whole_or_not_at_all(db, monkeypatch):
    monkeypatch.setattr(history, "add_results", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store_run(db)
    assert rows(db, "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM samples)") == [[0, 0]]


def test_a_query_sees_the_latest_write(db):
    run = store_run(db)
    assert rows(db, "SELECT worker FROM runs") == [["w"]]
    runs.save(db, replace(run, worker="another"))
    assert rows(db, "SELECT worker FROM runs") == [["another"]]


def test_the_database_stays_locked(db):
    db.snapshot()
    opening = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", db.path]
    assert "lock" in subprocess.run(opening, capture_output=True, text=True).stderr


def test_a_damaged_database_is_explained_and_left_alone(home):
    (path := home.path / FILE_NAME).write_bytes(content := b"not a database" * 1000)
    with pytest.raises(StorageError, match="Restore it"):
        Database(home.path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM store.runs",
        "SELECT 1; DROP VIEW runs",
        "FROM read_text('{folder}/secret')",
        "COPY runs TO '{folder}/out.csv'",
        "ATTACH '{folder}/other.duckdb'",
        "SET enable_external_access = true",
        "-- nothing",
    ],
)
def test_a_query_changes_nothing_and_touches_no_file(db, tmp_path, query):
    store_run(db)
    (tmp_path / "secret").write_text("secret")
    with pytest.raises(QueryError):
        rows(db, query.format(folder=tmp_path))
    assert rows(db, "SELECT count(*) FROM runs") == [[1]]
    assert {path.name for path in tmp_path.iterdir()} == {"home", "secret"}


def test_a_query_from_a_terminal_in_another_encoding_is_not_blamed_on_memory(db):
    with pytest.raises(QueryError, match="UTF-8"):
        rows(db, "SELECT 'zo\udceb'")


def test_an_endless_query_is_stopped(db):
    with pytest.raises(QueryError, match="stopped after 1 s"):
        run_query(db.snapshot(), ENDLESS, seconds=1)


def test_a_long_answer_is_marked_as_cut(db):
    answer = run_query(db.snapshot(), "FROM range(1e12::BIGINT)", max_rows=2)
    assert (answer.rows, answer.cut) == ([[0], [1]], True)


def test_every_type_becomes_json(db):
    query = """SELECT 1.5, 'nan'::DOUBLE, {'x': [DATE '2026-01-02']}, '{"k": 1}'::JSON, INTERVAL 1 HOUR"""
    assert rows(db, query) == [[1.5, None, {"x": ["2026-01-02"]}, {"k": 1}, "1:00:00"]]


def test_columns_that_share_a_name_are_all_kept(db):
    answer = run_query(db.snapshot(), "SELECT 1 a, 2 a, 3 a_1, 4 j")
    assert (answer.columns, answer.rows) == (["a", "a_2", "a_1", "j"], [[1, 2, 3, 4]])


def test_every_example_finds_rows(db, tiny):
    small, today = {"model": tiny(), "output_tokens": 3}, (now() - FIRST_NIGHT).days
    store_run(db, today, suite="throughput", prompt_tokens=4, **small)
    store_run(db, today, suite="lookahead", cases=2, **small)
    for age in range(12, -1, -1):
        store_run(db, today - age, speed=100 if age > 3 else 5)
    runs.save(db, replace(store_run(db), status="failed"))
    assert [name for name, query in EXAMPLES.items() if not rows(db, query)] == []


def test_every_view_and_column_says_what_it_is(db):
    views = browsing.views(db)
    assert [view.name for view in views if not view.comment or not all(each[2] for each in view.columns)] == []
    assert len(views) >= len(VIEWS)


@pytest.mark.parametrize(
    "query",
    [
        "WITH r AS (FROM results) SELECT rank() OVER (ORDER BY value) FROM r",
        "PIVOT results ON metric USING max(value) GROUP BY benchmark",
        "DESCRIBE results",
        "EXPLAIN ANALYZE FROM results",
        "SUMMARIZE results; -- with a comment",
    ],
)
def test_any_reading_query_works(db, query):
    store_run(db)
    assert rows(db, query)


@pytest.mark.parametrize("suffix", ["", ".wal", ".wal.checkpoint", ".wal.recovery"])
def test_a_query_cannot_spoil_the_snapshot(db, suffix):
    with pytest.raises(QueryError):
        rows(db, f"COPY (SELECT 1) TO '{db.snapshot()}{suffix}' (FORMAT csv, USE_TMP_FILE false)")
    assert [path.name for path in db.snapshot().parent.iterdir()] == [FILE_NAME]


def test_a_query_cannot_exhaust_the_memory(db):
    with pytest.raises(QueryError, match="memory") as refusal:
        rows(db, "SELECT len(range(1e9::BIGINT)), len(repeat('x', 4e9::BIGINT))")
    assert "SET " not in str(refusal.value)


def test_only_a_few_queries_run_at_once(db, monkeypatch):
    for places in ("_PLACES", "_QUICK_PLACE"):
        monkeypatch.setattr(sandbox, places, threading.Semaphore(0))
    monkeypatch.setattr(sandbox, "WAIT_SECONDS", 0)
    with pytest.raises(QueryError, match="other queries are running"):
        rows(db, "SELECT 1")


def test_long_queries_do_not_hold_up_a_short_one(db, monkeypatch):
    monkeypatch.setattr(sandbox, "_PLACES", threading.Semaphore(0))
    monkeypatch.setattr(sandbox, "QUICK_SECONDS", sandbox.MAX_SECONDS)  # for a busy machine
    assert rows(db, "SELECT 1") == [[1]]


def test_a_query_that_outlasts_the_quick_place_gets_the_next_free_one(db, monkeypatch):
    monkeypatch.setattr(sandbox, "_PLACES", places := threading.Semaphore(0))
    monkeypatch.setattr(sandbox, "QUICK_SECONDS", 0)
    monkeypatch.setattr(sandbox, "POLL_SECONDS", 0.001)
    assert run_query(db.snapshot(), "SELECT 1", poll=places.release).rows == [[1]]


def test_a_stopped_query_leaves_no_process_and_frees_its_place(db, monkeypatch):
    def stop():
        started.extend(each for each in psutil.Process().children() if each not in before)
        raise KeyboardInterrupt

    snapshot, before, started = db.snapshot(), psutil.Process().children(), []
    monkeypatch.setattr(sandbox, "_PLACES", places := threading.Semaphore(1))
    with pytest.raises(KeyboardInterrupt):
        run_query(snapshot, ENDLESS, poll=stop)
    assert [each.is_running() for each in started] == [False]
    assert places.acquire(blocking=False)


@pytest.mark.parametrize(
    ("query", "is_write"),
    [
        ("INSERT INTO results (value) VALUES (1)", True),
        ("DELETE FROM results", True),
        ("UPDATE runs SET status = 'failed'", True),
        ("CREATE TABLE mine AS SELECT 1", True),
        ("CREATE TEMP TABLE mine (a INT); INSERT INTO mine (b) VALUES (1)", False),
    ],
)
def test_a_write_is_told_that_queries_only_read(db, query, is_write):
    with pytest.raises(QueryError, match="can only read" if is_write else "does not have a column"):
        rows(db, query)


def test_runs_are_stored_while_a_snapshot_is_copied_and_are_not_in_it_by_half(db, monkeypatch):
    def copy_beside_a_write(source, target):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(store_run, db, 1).result(60)
        copy_file(source, target)

    store_run(db)
    counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM samples)"
    with monkeypatch.context() as patch:
        patch.setattr(database, "copy_file", copy_beside_a_write)
        assert rows(db, counts) == [[1, 7]]
    assert rows(db, counts) == [[2, 14]]
