"""`import`: its flags, and listing and removing imports."""

import os
import time
from typing import Annotated, Literal, cast, get_args

from bench.cli.options import DryRun, Json, Pairs, Place, argument, option, pairs
from bench.cli.terminal import print_json, print_table, tell
from bench.scheduling.request import RunRequest
from bench.service.client import Client
from bench.spec.display import when
from bench.spec.errors import InputError, at
from storage.records import Better


def import_files(
    place: Place,
    paths: Annotated[list[str] | None, argument("FILE_OR_FOLDER", "folders are searched to any depth")] = None,
    date: Annotated[
        str | None,
        option(
            metavar="DATE",
            help="the run's date, such as 2026-03-31 or 2026-03-31T02:00; required for files that have none: "
            "SGLang's, genai-perf's and llama-bench's Markdown",
        ),
    ] = None,
    timezone: Annotated[
        str | None, option(metavar="ZONE", help="the zone of times that state none, as vLLM's (default: the config's)")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, option(help="how to read an ambiguous date such as 03/04/2026")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, option(help="the decimal mark, for an ambiguous number such as 1,234")
    ] = None,
    benchmark: Annotated[
        str | None,
        option(
            metavar="NAME",
            help="store under this name, with its own series (default: the file's, or its tool and model)",
        ),
    ] = None,
    hardware: Annotated[str | None, option(metavar="NAME", help="the hardware, if the file does not state it")] = None,
    model: Annotated[str | None, option(metavar="NAME", help="the model, if the file does not state it")] = None,
    commit: Annotated[str | None, option(metavar="HASH", help="the commit, if the file does not state it")] = None,
    branch: Annotated[
        str | None,
        option(metavar="NAME", help="the branch, if the file does not state it; only main and master raise alerts"),
    ] = None,
    label: Annotated[
        Pairs,
        option(metavar="KEY=VALUE", help="store a label, such as a compile option; an alert names it if it changed"),
    ] = None,
    better: Annotated[
        Pairs,
        option(
            metavar="METRIC=higher",
            help="whether higher or lower is better for a plain CSV's metric; neither raises no alerts",
        ),
    ] = None,
    ignore: Annotated[
        Pairs, option(metavar="FIELD", help="keep this field or column as a fact, so that it does not split a series")
    ] = None,
    parameter: Annotated[
        Pairs, option(metavar="COLUMN", help="give each value of this column of a plain CSV its own series")
    ] = None,
    new_series: Annotated[
        bool, option("--new-series", help="import even if a known benchmark's results match none of its series")
    ] = False,
    list_imports: Annotated[bool, option("--list", help="list earlier imports")] = False,
    remove: Annotated[
        str | None, option(metavar="ID", help="remove all that one import added, with its alerts")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> int:
    """Import other benchmark tools' results, a CSV file, or an export.

    It reads the results of vLLM, SGLang, llama-bench, guidellm, AIPerf and genai-perf, and detects the format from the
    content. Other files in a folder are skipped. Each file is imported whole or not at all, and importing it again adds
    only what is new. If something is ambiguous, the error names the option to add.

    Regressions are detected in imported results too. They are notified only if all that the file added for that
    workload is under two days old, so a nightly job can import its own result.

    Exit status: 2 if any file was refused. The others are still imported.

    `--json` prints `import_id`, `skipped` and `files`. Each file has `file` and `error`; one that was read also has
    `format`, `notes`, and the numbers of new `runs`, `results` and `series`.

    Examples:
        inferwatch import results/ --dry-run
        inferwatch import results/ --hardware "8x H100" --timezone America/Los_Angeles
        inferwatch import report.md --date 2026-02-05 --benchmark rocwmma --label flags=-DROCWMMA
        inferwatch import --list
    """
    if sum(map(bool, (paths, list_imports, remove))) != 1:
        raise InputError("give files or folders to import; or --list; or --remove ID.")
    # Before Arrow loads: its own allocator reserves 1 GB, which ulimit counts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    client = place.client()
    if list_imports:
        _list(client, as_json=as_json)
        return 0
    if remove:
        gone = client.remove_import(remove, dry_run=dry_run)
        print(f"{'Would remove' if dry_run else 'Removed'} {gone.runs:,} runs and {gone.results:,} results.")
        _judge(client)
        return 0
    from bench.cli.importing import Importing
    from bench.config.zones import parse_zone
    from bench.importers.dates import Dates
    from bench.importers.results.measurement import Options
    from bench.importers.tables import column_name

    zone = parse_zone(timezone) if timezone else client.zone
    with at("--date"):
        (dates := Dates(zone, date_order)).settle_order([date or ""])
        day = dates.parse(date) if date else None
    named = {"benchmark": benchmark, "hardware": hardware, "model": model, "commit": commit, "branch": branch}
    labels = pairs("--label", label)
    RunRequest(labels=labels | {name: value for name, value in named.items() if value})  # which checks each text
    options = Options(
        zone,
        day,
        date_order,
        {"point": ".", "comma": ","}.get(decimal or ""),
        **named,
        labels=labels,
        better=_directions(better),
        ignored=(*(ignore or ()), *map(column_name, ignore or ())),
        parameters=tuple(map(column_name, parameter or ())),
    )
    importing = Importing(client, options, dry_run=dry_run, new_series=new_series, as_json=as_json)
    summary = importing.take_in(paths or [], has_zone=bool(timezone))
    if not dry_run:
        _judge(client)
    if as_json:
        print_json(summary)
    return 2 if any(each["error"] for each in summary["files"]) else 0


def _directions(given: Pairs) -> dict[str, Better | None]:
    words = pairs("--better", given)
    if not {*words.values()} <= {*get_args(Better), "neither"}:
        raise InputError("--better takes METRIC=higher, METRIC=lower or METRIC=neither.")
    return {metric: None if word == "neither" else cast(Better, word) for metric, word in words.items()}


def _judge(client: Client) -> None:
    """If this is stopped, the service goes on with it."""
    said_at = time.monotonic()
    while left := client.judge_imported():
        if time.monotonic() > said_at + 5:
            said_at = time.monotonic()
            tell(f"Looking for changes: {left:,} setups are left")


def _list(client: Client, *, as_json: bool) -> None:
    found = client.imports().imports
    if as_json:
        print_json(found)
        return
    rows = [
        (e.import_id, when(e.imported_at), f"{e.runs:,}", f"{e.results:,}", f"{e.files:,}", e.first_file) for e in found
    ]
    print_table(("import", "at", "runs", "results", "files", "first file"), rows, numeric=(2, 3, 4))
