"""limits.md: the limits that a user can meet, from the constants that enforce them."""

from collections.abc import Iterator

from bench.config import data_dir, keys, load, matrix, toml_file, uploads
from bench.experiments.bisect import automatic, strategy
from bench.experiments.bisect.plan import MOST_REVISIONS
from bench.experiments.choose import plan as choose
from bench.experiments.compare.plan import MAX_PAIRS
from bench.history.retention import UNUSED_UPLOAD
from bench.importers import large_json, limits, tables, traces
from bench.importers.results import exports, parcel, plain_csv, reading
from bench.measure.samples import MAX_PARTS
from bench.regressions import judge, notices, triage
from bench.runner.executor import MAX_EVENT_BYTES
from bench.runner.logs import MAX_LOG_BYTES, TAIL_BYTES
from bench.scheduling.remote.credentials import VALID_FOR
from bench.scheduling.request import MAX_LABELS
from bench.scheduling.run_queue import MAX_QUEUED
from bench.scheduling.saved import MAX_SAVED
from bench.scheduling.spool import RESERVED_BYTES
from bench.service.api import guard, prometheus, sign_ins, tokens
from bench.service.local_client import MAX_PAGE
from bench.spec import common, quantities, servers, settings
from bench.suites.problems import families, formulas
from bench.suites.retrieval.index import MAX_DOCUMENTS
from bench.suites.throughput.served.by_turn import MOST_TURNS
from bench.suites.throughput.served.records import MAX_GAPS
from bench.suites.throughput.served.settings import MAX_PROMPT_TOKENS
from dashboard.data.trends import MAX_WORKLOADS
from dashboard.report.page import MAX_TRENDS
from dashboard.views.sql import MAX_ROWS as MAX_ROWS_SHOWN
from storage import sandbox, sandbox_child
from storage.records import MAX_LABEL

from .markup import size, table, title

LIMITS: dict[str, dict[str, str]] = {
    "Settings": {
        "A number, unless [its setting](settings.md) has a narrower limit": f"{settings.MAX_NUMBER:,}",
        "A list": f"{settings.MAX_ITEMS} values",
        "Text": f"{settings.MAX_TEXT:,} characters",
        'A time such as `"30m"`': f"{quantities.MAX_HOURS} hours",
    },
    "The config": {
        "The file": f"{size(toml_file.MAX_BYTES)}, and {toml_file.MAX_DEPTH} levels of nesting",
        "Benchmarks, counting each cell of a matrix": f"{load.MAX_COUNTS['benchmarks']:,}",
        "Servers": f"{load.MAX_COUNTS['servers']:,}",
        "Environments": f"{load.MAX_COUNTS['environments']:,}",
        "Notification targets": f"{load.MAX_COUNTS['notify']:,}",
        "Cells of one matrix, of a benchmark or a server": f"{matrix.MAX_CELLS}",
        "`retries`": f"{keys.MAX_RETRIES}",
        "`confirm.runs_per_day`": f"{keys.MAX_RERUNS}",
        "`keep_raw_days`": f"{quantities.MAX_DAYS:,}",
        "Schedules saved outside the config": f"{MAX_SAVED}",
    },
    "Files": {
        "Prompts, problems and collections, unpacked": (
            f"{size(limits.MAX_BYTES)}, {limits.MAX_ROWS:,} rows, {limits.MAX_LINES:,} lines and "
            f"{limits.MAX_VALUES:,} values"
        ),
        "Requests in JSON or JSONL": f"{size(large_json.MAX_BYTES)}; over {size(limits.MAX_BYTES)}, a sample is used",
        "A trace": f"Any size as JSONL, or as CSV of lengths, also gzipped; otherwise {size(limits.MAX_BYTES)}",
        "A plain CSV": (
            f"{size(reading.MAX_CSV_BYTES)}, {plain_csv.MAX_COLUMNS} columns, {limits.MAX_LINE:,} characters a line, "
            f"{plain_csv.MAX_TIMES:,} different times, {plain_csv.MAX_ROWS_AT_ONCE:,} rows of one time and "
            f"{parcel.MAX_SERIES:,} series. Sorting it needs twice its size in the temporary folder."
        ),
        "Another tool's results": f"{size(reading.MAX_TOOL_BYTES)} and {limits.MAX_LINES:,} lines",
        "An export to import": f"{size(exports.MAX_BYTES)}, or {size(reading.MAX_CSV_BYTES)} through gzip or a pipe",
        "Columns or fields of any table": f"{limits.MAX_COLUMNS:,}",
        "Any JSON": f"{limits.MAX_DEPTH} levels and {limits.MAX_VALUES:,} values",
        "A title or a log above a table's header": f"{tables.MAX_TITLE_LINES} lines",
        "An upload": f"{size(guard.MAX_FORM_FILE_BYTES)} in the dashboard; {size(uploads.MAX_BYTES)} by API or Python",
        "An upload that no run has used": f"Kept for {UNUSED_UPLOAD.days} days",
    },
    "Runs": {
        "Queued runs; schedules may add one for each benchmark": f"{MAX_QUEUED:,}",
        "Labels": f"{MAX_LABELS}, of {MAX_LABEL} characters each",
        "The log": f"{size(MAX_LOG_BYTES)}, after which it is cut",
        "Samples, details and results": size(MAX_EVENT_BYTES),
        "The same, compressed, that survive a restart with a full disk": size(RESERVED_BYTES),
        "Free disk space for a run to start": f"At least {size(data_dir.MIN_FREE_BYTES)}",
        "Categories that get results of their own": f"{MAX_PARTS}; with more, none does",
        "Built-in problems": f"{families.MAX_PROBLEMS:,}",
        "A formula that is compared by value, not by spelling": (
            f"{formulas.MAX_TOKENS} tokens and {formulas.MAX_DEPTH} levels"
        ),
        "The corpus of `index`": f"2 to {MAX_DOCUMENTS:,} URLs",
    },
    "Load": {
        "Open requests": f"{servers.MAX_CONCURRENCY:,}",
        "One load": f"{common.MAX_REQUESTS:,} requests and {MAX_PROMPT_TOKENS:,} prompt tokens",
        "The replayed part of a trace": (
            f"{common.MAX_REQUESTS:,} requests, {size(traces.MAX_KEPT_CHARACTERS)} of its lines, and 90% of "
            "`timeout_s`. The run warns if it is cut."
        ),
        "Turns of a conversation that get results of their own": f"The first {MOST_TURNS}",
        "Gaps between chunks that are kept as samples": f"{MAX_GAPS:,} for each load, drawn at random",
    },
    "Experiments": {
        "`compare` and `check`": f"{MAX_PAIRS:,} pairs",
        "`choose`": (
            f"2 to {choose.MAX_OPTIONS} options, {choose.MAX_BENCHMARKS} benchmarks and {choose.MAX_ROUNDS} rounds"
        ),
        "`bisect`": f"{MOST_REVISIONS:,} commits",
        "Commits in a row that do not build or run": f"{strategy.GIVE_UP_AFTER}; then `bisect` ends with a range",
        "Automatic bisection": f"{automatic.PATIENCE.days} days, both for the alert's age and for the search",
    },
    "Alerts": {
        "Points of a series that are judged": f"The last {judge.MAX_POINTS:,}",
        "A note, or the reason for an exclusion": f"{triage.MAX_NOTE:,} characters",
        "Attempts to deliver a notification": f"{notices.MAX_ATTEMPTS}, over about a day",
    },
    "SQL": {
        "Time": f"{sandbox.MAX_SECONDS:g} s",
        "Memory": f"{sandbox_child.QUERY_GB} GB",
        "Rows": f"{sandbox.MAX_ROWS:,}, or {MAX_ROWS_SHOWN:,} in the dashboard",
        "The answer's size": size(sandbox_child.MAX_REPLY_BYTES),
        "Queries at once": f"{sandbox.MAX_AT_ONCE}, and one more that ends within {sandbox.QUICK_SECONDS:g} s",
    },
    "The API and the dashboard": {
        "A request's body": size(guard.MAX_BODY_BYTES),
        "An import's body": size(guard.MAX_UPLOAD_BYTES),
        "Runs in one reply": f"{MAX_PAGE:,}",
        "A log in one reply": f"The last {size(TAIL_BYTES)}",
        "Prometheus results": f"{prometheus.MAX_SERIES:,} series, of the last {prometheus.RECENT.days} days",
        "A token": f"At least {tokens.MIN_LENGTH} characters",
        "A browser's sign-in": f"{sign_ins.LIFETIME_SECONDS // 86_400} days",
        "Workers' credentials": f"{VALID_FOR.days // 365} years",
        "Workloads in one chart": f"{MAX_WORKLOADS}",
        "Trends in a report, beside those of incidents": f"{MAX_TRENDS}",
    },
}


def blocks() -> Iterator[str]:
    yield from (title("Limits", "the constants that enforce them"), "Sizes are binary: 1 MB is 1,048,576 bytes.")
    for heading, rows in LIMITS.items():
        yield from (f"## {heading}", table(("What", "Limit"), rows.items()))
