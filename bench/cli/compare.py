"""`compare` and `check`. They find the same things, and differ in when they stop and what their exit status says."""

from typing import Annotated

from bench.cli.markdown import as_markdown
from bench.cli.options import Json, Metrics, Needs, Pairs, Place, Settings, Worker, argument, option, pairs
from bench.cli.terminal import NO_VERDICT, inert, print_json, tell, watch_terminal
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import DEFAULT_PAIRS, CompareRequest, parse_margin, parse_metrics
from bench.spec.errors import InputError
from bench.spec.needs import parse_needs
from bench.spec.prompt_text import without_server_words
from bench.spec.quantities import DEFAULT_MARGIN
from storage.records import RUN_ID

_VARIANT = "an environment, a server, a benchmark, an http:// address, commit=REV or KEY=VALUE; repeat to combine"
Variant = Annotated[Pairs, option(metavar="VARIANT", help=_VARIANT)]
Margin = Annotated[
    str, option(metavar="PERCENT", help=f"a change within this counts as the same (default: {DEFAULT_MARGIN})")
]
MaxPairs = Annotated[int | None, option(metavar="N", help=f"the most pairs of runs (default: {DEFAULT_PAIRS})")]
MaxTime = Annotated[
    str | None, option(metavar="TIME", help="a time limit, such as 30m; no round starts that would exceed it")
]


def compare(
    place: Place,
    target: Annotated[str, argument("BENCHMARK_OR_RUN", "a suite or a benchmark; or the baseline's run id")],
    other: Annotated[str | None, argument("RUN", "the candidate's run id")] = None,
    baseline: Variant = None,
    candidate: Variant = None,
    settings: Settings = None,
    margin: Margin = DEFAULT_MARGIN,
    metric: Metrics = None,
    max_pairs: MaxPairs = None,
    max_time: MaxTime = None,
    worker: Worker = None,
    needs: Needs = None,
    as_json: Json = False,
) -> int:
    """Compare two variants of a benchmark, or two stored runs.

    It runs the baseline and the candidate in pairs until it has a verdict, and prints Markdown. `--set` applies to
    both. For a share, such as accuracy, the margin is in percentage points. No service is needed. Ctrl-C cancels.

    Exit status: 0 for `same`, `better` or `worse`; 3 for `no worse` or `inconclusive`; 1 if a run fails or the
    candidate fails a check.

    `--json` prints `verdict`, `passed`, `margin`, `pairs`, `error`, `failed_checks`, `warnings`, `not_judged` (metrics,
    by reason), `differences`, `run_ids` and `rows`. Each row has `metric`, `at`, `verdict`, `counts` (whether it
    affects the overall verdict), `baseline`, `candidate`, and the interval of the change, `change_low` and
    `change_high`, in the metric's `unit`.

    Examples:
        inferwatch compare throughput --baseline http://localhost:8000 --candidate http://localhost:8001
        inferwatch compare throughput --candidate dtype=bfloat16
        inferwatch compare 20260330-020000-a1b2c3 20260331-020000-d4e5f6
    """
    if not other and RUN_ID.fullmatch(target):
        raise InputError(f"name a second run, or use `inferwatch check --run {target}`.")
    request = _request(
        target, baseline, candidate, settings, margin, metric, max_pairs, max_time, worker, needs, gate=False
    )
    found = _find(place, request, [target, other] if other else [], as_json=as_json)
    if found.error or found.failed_checks:
        return 1
    return NO_VERDICT if found.verdict in ("inconclusive", "no worse") else 0


def check(
    place: Place,
    target: Annotated[str | None, argument("BENCHMARK", "a suite or a benchmark")] = None,
    run: Annotated[
        str | None, option(metavar="ID", help="measure nothing, and judge this stored run against main's history")
    ] = None,
    baseline: Variant = None,
    candidate: Variant = None,
    settings: Settings = None,
    margin: Margin = DEFAULT_MARGIN,
    metric: Metrics = None,
    max_pairs: MaxPairs = None,
    max_time: MaxTime = None,
    worker: Worker = None,
    needs: Needs = None,
    as_json: Json = False,
) -> int:
    """Gate a change in CI: fail if the candidate is worse.

    It measures and prints as `compare` does, also with `--json`, but stops as soon as the candidate is shown to be no
    worse.

    Exit status: 0 for `same`, `better` or `no worse`; 1 for `worse`, a failed run, or a check that the candidate fails;
    3 for `inconclusive`.

    Examples:
        inferwatch check chat --baseline commit=main --candidate commit=HEAD --max-time 30m
        inferwatch check chat --candidate nightly --metric default --metric ttft_p95_ms=20%
        inferwatch check --run 20260331-020000-a1b2c3
    """
    if bool(run) == bool(target):
        raise InputError("give either a benchmark with --baseline and --candidate, or --run ID.")
    name = target or ""
    request = _request(
        name, baseline, candidate, settings, margin, metric, max_pairs, max_time, worker, needs, gate=True
    )
    found = _find(place, request, [run] if run else [], as_json=as_json)
    if found.error or found.failed_checks or found.verdict == "worse":
        return 1
    return NO_VERDICT if found.verdict == "inconclusive" else 0


def _request(
    target: str,
    baseline: Pairs,
    candidate: Pairs,
    settings: Pairs,
    margin: str,
    metrics: Pairs,
    max_pairs: int | None,
    max_time: str | None,
    worker: str | None,
    needs: Pairs,
    *,
    gate: bool,
) -> CompareRequest:
    parse_margin("--margin", margin)
    parse_metrics("--metric", metrics or ())
    limits = DEFAULT_PAIRS if max_pairs is None else max_pairs, max_time
    variants, wanted = (baseline or [], candidate or []), parse_needs(pairs("--needs", needs))
    common = pairs("--set", settings)
    return CompareRequest(target, *variants, common, margin, *limits, gate, worker, wanted, metrics=metrics or [])


def _find(place: Place, request: CompareRequest, run_ids: list[str], *, as_json: bool) -> Comparison:
    """Prints the comparison of the stored runs, if any are named, and otherwise measures."""
    client = place.client()
    if run_ids:
        plain = vars(CompareRequest(request.target, margin=request.margin, gate=request.gate, metrics=request.metrics))
        if given := [name for name, value in vars(request).items() if value != plain[name]]:
            flag = "set" if given[0] == "settings" else given[0].replace("_", "-")
            raise InputError(f"--{flag} is for measuring now, not for stored runs. Leave it out.")
        found = client.compare_runs(*run_ids, margin=request.margin, metrics=request.metrics)
    else:
        found = client.execute_comparison(request, watch_terminal())
        error = client.get_run(found.run_ids[-1]).error if found.error and found.run_ids else None
        if error and without_server_words(error) != error:  # the comparison leaves those out, since it is passed on
            tell(error)
    if as_json:
        print_json(found)
    else:
        print(inert(as_markdown(found)))
    return found
