"""`bisect`."""

from typing import Annotated

from bench.cli.options import Json, Needs, Place, Settings, Worker, argument, option, pairs
from bench.cli.terminal import NO_VERDICT, inert, print_json, watch_terminal
from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import DEFAULT_RUNS, BisectRequest
from bench.regressions import causes
from bench.spec.display import count
from bench.spec.needs import parse_needs

MAX_LISTED = 20


def bisect(
    place: Place,
    target: Annotated[str, argument("ALERT_OR_BENCHMARK", "the id of an alert or an incident; or a benchmark")],
    good: Annotated[str | None, option(metavar="REV", help="a commit from before the regression")] = None,
    bad: Annotated[str | None, option(metavar="REV", help="a later commit that has the regression")] = None,
    revisions: Annotated[
        str, option(metavar="A,B,C", help="search these releases or tags instead, listed from good to bad")
    ] = "",
    metric: Annotated[
        str | None,
        option(
            metavar="NAME", help="the metric or check to follow (default: the alert's, or what is most clearly worse)"
        ),
    ] = None,
    max_runs: Annotated[int, option(metavar="N", help=f"the most runs (default: {DEFAULT_RUNS})")] = DEFAULT_RUNS,
    settings: Settings = None,
    worker: Worker = None,
    needs: Needs = None,
    as_json: Json = False,
) -> int:
    """Find the commit, or the release, that made a benchmark worse.

    The benchmark's environment needs a `build` command, and for commits a `checkout`. Without `--metric` or an alert,
    it follows a check that has begun to fail, else outputs or accuracy that got worse, else the timing that is most
    clearly worse. If the command is killed, give it again to resume.

    Exit status: 0 for `found`; 3 for `range` (the cause is among the listed commits) or `not reproduced`; 1 if the good
    or the bad end does not build or run.

    `--json` prints `verdict`, `culprit`, `candidates`, `commits`, `parent`, `metric`, `at`, `change`, `other_steps`,
    `skipped`, `differences`, `runs`, `builds`, `error`, and each run's value in `readings`.

    Examples:
        inferwatch bisect chat --good v1.2 --bad main
        inferwatch bisect chat --revisions 6191,6441,6999 --metric ttft_ms
    """
    listed, wanted = revisions.replace(",", " ").split(), parse_needs(pairs("--needs", needs))
    request = BisectRequest(target, good, bad, listed, metric, pairs("--set", settings), max_runs, worker, wanted)
    found = place.client().execute_bisection(request, watch_terminal())
    if as_json:
        print_json(found)
    else:
        print(inert("\n".join(_lines(found))))
    return 1 if found.error else 0 if found.verdict == "found" else NO_VERDICT


def _lines(found: Bisection) -> list[str]:
    lines = [f"{found.benchmark}: {found.verdict or 'stopped'}", found.error, found.in_words(), found.change_in_words()]
    if found.culprit:
        culprit = found.commits[0]
        lines += [
            f"commit: {culprit.hash}" if culprit.short != culprit.hash else "",
            culprit.url and f"diff: {culprit.url}",
        ]
    elif 1 < len(found.candidates) <= MAX_LISTED:
        lines += (f"  {each.in_words()}" for each in found.commits if each.subject)
    if found.differences:
        lines += ["What differs instead:", *(f"  {line}" for line in causes.in_words(found.differences))]
    elif found.differences is not None:
        lines.append("No other recorded fact differs.")
    lines += [*found.notes(), f"{count(found.runs, 'run')}, {count(found.builds, 'build')}."]
    return list(filter(None, lines))
