"""`run` and `show`."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Annotated

from bench.cli.options import Json, Needs, Pairs, Place, Settings, Worker, argument, option, pairs
from bench.cli.results import print_run
from bench.cli.terminal import inert, print_json, tell, watch_terminal
from bench.scheduling.request import RunRequest
from bench.service.client import Client
from bench.service.records import RunRecord
from bench.spec.errors import InputError, at, unknown
from bench.spec.needs import EACH, parse_needs

_TARGETS = "throughput, speculative, accuracy, lookahead, retrieval, numerics, fidelity, or a benchmark of the config"


def run(
    place: Place,
    target: Annotated[str, argument("SUITE_OR_BENCHMARK", _TARGETS)],
    settings: Settings = None,
    commit: Annotated[
        str | None,
        option(
            metavar="REV",
            help="the commit under test; it is built if the environment has `build`, "
            "and otherwise must match any checkout",
        ),
    ] = None,
    branch: Annotated[
        str | None,
        option(metavar="NAME", help="store the run under this branch, which raises no alerts (default: main)"),
    ] = None,
    label: Annotated[Pairs, option(metavar="KEY=VALUE", help="store a label with the run; may be repeated")] = None,
    worker: Worker = None,
    needs: Needs = None,
    everything: Annotated[bool, option("--all", help="print every result and check, not only the summary")] = False,
    as_json: Json = False,
) -> int:
    """Run a suite or a benchmark now, and store the results.

    It prints the main finding and the headline metrics. No service is needed; if one is running, the run goes through
    its queue. The name of a matrix runs all of its cells. Ctrl-C cancels.

    Exit status: 1 if the run fails, is cancelled, or fails a check.

    `--json` prints `run_id`, `benchmark`, `suite`, `status`, `error`, `exclusion`, `worker`, `hardware`, `attempt`,
    `retried_as`, `experiment_id`, `conclusions`, `warnings`, `checks` and `results`, also for a failed run. Each result
    has `metric`, `params`, `value`, `unit`, `ci_low`, `ci_high`, `n` and `series_id`. For a matrix, or with `--needs
    hardware=each`, it prints a list of runs.

    Examples:
        inferwatch run throughput --set url=localhost:8000 --set concurrency=1,8,32
        inferwatch run throughput --set url=localhost:8000 --set rate=auto --set max_ttft_ms=500
        inferwatch run accuracy --set model=HuggingFaceTB/SmolLM2-360M-Instruct --set cases=40
    """
    client, labels, wanted = place.client(), pairs("--label", label), parse_needs(pairs("--needs", needs))
    requests = [
        replace(each, labels=labels, commit=commit, branch=branch, worker=worker, needs=each.needs | wanted)
        for each in requests_for(client, target, pairs("--set", settings))
    ]
    is_list = any(each.benchmark not in (None, target) or each.needs.get("hardware") == EACH for each in requests)
    watcher, records = watch_terminal(), list[RunRecord]()
    for request in requests:
        for record in client.execute(request, watcher):
            records.append(record)
            _show(record, has_heading=is_list, everything=everything, as_json=as_json)
        if records[-1].status == "cancelled":
            break
    if as_json:
        print_json(records if is_list else records[0])
    return 0 if all(each.status == "succeeded" and all(c.passed for c in each.checks) for each in records) else 1


def show(
    place: Place,
    run_id: Annotated[str, argument("RUN", "a run's id")],
    as_json: Json = False,
    log: Annotated[bool, option("--log", help="print the end of its log instead")] = False,
) -> None:
    """Print every result and check of a stored run.

    `--json` prints the same fields as `run --json`.

    Examples:
        inferwatch show 20260331-020000-a1b2c3
        inferwatch show 20260331-020000-a1b2c3 --log
    """
    if log and as_json:
        raise InputError("a log is plain text. Give --log or --json, but not both.")
    record = place.client().get_run(run_id)
    if log:
        print(inert(place.client().log(record.run_id)))
    elif as_json:
        print_json(record)
    else:
        _show(record, has_heading=False, everything=True, as_json=False)


def requests_for(client: Client, target: str, settings: Mapping[str, str]) -> list[RunRequest]:
    """One request, or one for each cell of a matrix."""
    with suppress(InputError):  # the usual case needs no catalogue, for which the database would be opened
        return [client.request_for(target, settings)]
    offered = client.benchmarks()
    cells, names = offered.cells(target), [*offered.suites, *(each.name for each in offered.benchmarks)]
    if cells and (overridden := [axis for axis in cells[0].axes if axis in settings]):
        raise InputError(f"{overridden[0]} is an axis of the matrix. Name one cell, such as {cells[0].name}.")
    if not cells and target not in names:
        raise unknown("suite or benchmark", target, names)
    with at("--set") if settings else nullcontext():
        return [client.request_for(name, settings) for name in [cell.name for cell in cells] or [target]]


def _show(record: RunRecord, *, has_heading: bool, everything: bool, as_json: bool) -> None:
    if has_heading:
        heading = f"{record.benchmark} on {record.hardware}" if record.hardware else record.benchmark
        print(f"\n{inert(heading)}", file=sys.stderr if as_json else sys.stdout, flush=True)
    if not as_json:
        print_run(record, everything=everything)
        if record.status == "succeeded":
            more = "" if everything else f" For every result: inferwatch show {record.run_id}"
            tell(f"Stored as run {record.run_id}.{more}")
    if record.status != "succeeded":
        tell(f"Run {record.run_id} {record.status}" + (f": {record.error}" if record.error else "."))
