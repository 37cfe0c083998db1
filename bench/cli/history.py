"""The commands that read or copy the history: `sql`, `report`, `export`, `backup` and `prune`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from bench.cli.options import DryRun, Metrics, Pairs, Place, argument, option
from bench.cli.terminal import print_json, print_table, tell
from bench.config.permissions import share
from bench.history.report_request import ReportRequest, bounds
from bench.history.sql_output import as_csv, cell_text
from bench.service.client import Client
from bench.spec.errors import InputError
from bench.spec.quantities import DEFAULT_MARGIN, parse_days
from storage.records import now
from storage.scratch import scratch_folder

File = Annotated[str | None, argument("FILE", "the file to write (default: a name with the time in it)")]
Force = Annotated[bool, option("--force", help="replace the file if it exists")]
Since = Annotated[str | None, option("--from", metavar="DAY", help="the first day, such as 2026-03-01")]
Until = Annotated[str | None, option("--to", metavar="DAY", help="the last day, in the config's timezone")]


def sql(
    place: Place,
    query: Annotated[str, argument("QUERY", "DuckDB SQL over views such as runs, results, samples and alerts")],
    format: Annotated[Literal["table", "csv", "json"], option(help="the output format (default: table)")] = "table",
) -> None:
    """Query the history with read-only SQL.

    No service is needed. Ctrl-C stops the query. If there are too many rows, the answer is cut, with a warning.

    Examples:
        inferwatch sql "SELECT started_at, metric, value FROM results WHERE is_point LIMIT 10"
        inferwatch sql "SELECT * FROM alerts" --format csv
    """
    answer = place.client().query(query)
    if format == "json":
        print_json([dict(zip(answer.columns, row, strict=True)) for row in answer.rows])
    elif format == "csv":
        sys.stdout.write(as_csv(answer))
    else:
        rows = [["NULL" if cell is None else cell_text(cell) for cell in row] for row in answer.rows]
        print_table(answer.columns, rows)
    if answer.cut:
        tell(f"Warning: only the first {len(answer.rows):,} rows are shown. Filter or aggregate for the rest.")


def report(
    place: Place,
    since: Since = None,
    until: Until = None,
    compare: Annotated[
        tuple[str, str] | None, option(metavar="RUN RUN", help="report on two runs: the baseline, then the candidate")
    ] = None,
    choice: Annotated[str | None, option(metavar="ID", help="report on this experiment of `choose`")] = None,
    margin: Annotated[
        str, option(metavar="PERCENT", help=f"the margin for --compare (default: {DEFAULT_MARGIN})")
    ] = DEFAULT_MARGIN,
    metric: Metrics = None,
    hourly_price: Annotated[
        float | None,
        option(metavar="PRICE", help="what any machine costs an hour (default: the config's hourly_price)"),
    ] = None,
    output: Annotated[
        str | None,
        option(
            "-o", "--output", metavar="FILE", help="the file to write (default: a name with the days or the runs in it)"
        ),
    ] = None,
) -> None:
    """Write an HTML report of a period, of two runs, or of a choice.

    By default it covers the last 7 days. The report is one self-contained file, without prompts, outputs or logs.

    Examples:
        inferwatch report --from 2026-03-01 --to 2026-03-31
        inferwatch report --compare 20260330-020000-a1b2c3 20260331-020000-d4e5f6 -o change.html
    """
    request = ReportRequest(since, until, compare and [*compare], margin, hourly_price, metric, choice)
    print(write_report(place.client(), request, output))


def write_report(client: Client, request: ReportRequest, output: str | None) -> Path:
    page, covered = client.report(request), request.runs or request.days(client.zone)
    name = f"choice-{request.choice}" if request.choice else f"{covered[0]}-to-{covered[1]}"
    (path := Path(output or f"inferwatch-{name}.html")).write_text(page, encoding="utf-8")
    share(path)
    return path


def export(
    place: Place,
    file: File = None,
    format: Annotated[
        Literal["parquet", "csv"] | None, option(help="the file format (default: by the file's name, else parquet)")
    ] = None,
    benchmark: Annotated[Pairs, option(metavar="NAME", help="export only this benchmark; may be repeated")] = None,
    since: Since = None,
    until: Until = None,
    no_raw: Annotated[bool, option("--no-raw", help="leave out samples and details")] = False,
    force: Force = False,
) -> None:
    """Write the history as one Parquet or CSV file, which `import` reads.

    The details hold prompts and outputs; `--no-raw` leaves them out. Logs, the queue, notifications and schedules are
    not exported.

    Examples:
        inferwatch export history.parquet
        inferwatch export chat.csv --benchmark chat --from 2026-03-01 --no-raw
    """
    from storage.transfer import exporting

    client, name = place.client(), file or f"inferwatch-{now():%Y%m%d-%H%M%S}.{format or 'parquet'}"
    if (kind := format or name.lower().rpartition(".")[2]) not in ("parquet", "csv"):
        raise InputError(f"{name} ends in neither .parquet nor .csv. Name it so, or give --format.")
    days = ReportRequest(since or "1971-01-01", until or "2999-01-01").days(client.zone)
    start, end = bounds(*days, client.zone)
    with _new_file(name, client, force=force) as partial:
        client.backup(snapshot := partial.with_name("snapshot.duckdb"))
        count = exporting.export(
            snapshot,
            partial,
            as_csv=kind == "csv",
            benchmarks=benchmark or (),
            since=start if since else None,
            until=end if until else None,
            raw=not no_raw,
        )
        if not count and (benchmark or since or until):
            raise InputError("no run has that benchmark and those days, so nothing was written.")
        share(partial)
    tell(f"Runs: {count:,}")


def backup(place: Place, file: File = None, force: Force = False) -> None:
    """Write a consistent copy of the database, also while the service runs.

    To restore it, stop the service, remove any inferwatch.duckdb.wal from the data directory, and put the copy there as
    inferwatch.duckdb. Back up inferwatch.toml, masking.key, tokens.json, fleet.json and uploads/ yourself.

    Examples:
        inferwatch backup nightly.duckdb --force
    """
    client = place.client()
    with _new_file(file or f"inferwatch-{now():%Y%m%d-%H%M%S}.duckdb", client, force=force) as partial:
        client.backup(partial)


def prune(
    place: Place,
    keep_days: Annotated[int, option(metavar="N", help="leave the runs of the last N days untouched")],
    dry_run: DryRun = False,
) -> None:
    """Remove the samples, details and logs of old runs.

    Results, checks, conclusions and alerts stay. So does everything of a pinned run, and of an alert's first run.
    Uploads that no later run has used are removed. The database file does not shrink, but its space is reused. With
    `keep_raw_days` in the config, the service prunes daily.

    Examples:
        inferwatch prune --keep-days 90 --dry-run
    """
    gone = place.client().prune(parse_days("--keep-days", keep_days), dry_run=dry_run)
    verb = "Would remove" if dry_run else "Removed"
    print(f"{verb} {gone.samples:,} samples, {gone.details:,} details and the logs of {gone.runs:,} runs.")


@contextmanager
def _new_file(given: str, client: Client, *, force: bool) -> Iterator[Path]:
    """A name in a scratch folder. On leaving, that file takes the given name, so it appears whole."""
    target = Path(given).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{target} cannot be written. Name a file in a folder that exists.")
    if target.exists() and not force:
        raise InputError(f"{target} exists. Name another file, or add --force.")
    if target.exists() and str(target.resolve().parent) == client.address:  # it may be the database itself
        raise InputError(f"{target} exists. Name another file.")
    with scratch_folder(target.parent) as folder:
        yield (partial := folder / "partial")
        partial.replace(target)
    print(target)
