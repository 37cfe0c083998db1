"""`choose`: measures several options, prints how they stand, and writes the page."""

import os
import textwrap
from pathlib import Path
from typing import Annotated

from bench.cli.compare import Margin, MaxTime
from bench.cli.history import write_report
from bench.cli.options import Json, Metrics, Needs, Pairs, Place, Worker, argument, option, pairs
from bench.cli.terminal import inert, print_json, print_table, tell, watch_terminal
from bench.experiments.choose.finding import MAX_ACROSS, Choice, Figure
from bench.experiments.choose.request import DEFAULT_ROUNDS, ChooseRequest
from bench.history.report_request import ReportRequest
from bench.spec.errors import InputError
from bench.spec.needs import parse_needs
from bench.spec.prompt_text import without_server_words
from bench.spec.quantities import DEFAULT_MARGIN

_OPTION = (
    "a deployment to measure: a server, an environment, an address or KEY=VALUE, or several of these in quotes; "
    "a server's matrix stands for all of its variants; may be repeated"
)
_SET = "set a setting of every benchmark that has it; BENCHMARK.KEY sets it for one"


def choose(
    place: Place,
    benchmarks: Annotated[list[str], argument("BENCHMARK", "suites or benchmarks; every option runs each")],
    options: Annotated[Pairs, option("--option", metavar="VARIANT", help=_OPTION)] = None,
    settings: Annotated[Pairs, option("--set", metavar="KEY=VALUE", help=_SET)] = None,
    margin: Margin = DEFAULT_MARGIN,
    metric: Metrics = None,
    max_rounds: Annotated[
        int, option(metavar="N", help=f"the most rounds (default: {DEFAULT_ROUNDS})")
    ] = DEFAULT_ROUNDS,
    max_time: MaxTime = None,
    worker: Worker = None,
    needs: Needs = None,
    output: Annotated[
        str | None, option("-o", "--output", metavar="FILE", help="the HTML page (default: inferwatch-choice-ID.html)")
    ] = None,
    as_json: Json = False,
) -> int:
    """Measure quality against speed for several deployments.

    Each round runs every option, in random order. It prints a table, and writes an HTML page that `report --choice ID`
    can write again. Without `--option`, the options are the cells of the benchmark's matrix. A benchmark that has none
    of the `--metric` metrics is judged by its usual ones. No service is needed.

    Exit status: 0, also if some options fail; 1 if it was stopped, or a benchmark failed on every option.

    `--json` prints `sentence` and `options`. Each option has `name`, `results`, `on_frontier`, `beaten_by`,
    `failed_checks`, `error` and `run_ids`.

    Examples:
        inferwatch choose throughput accuracy --option http://localhost:8000 --option http://localhost:8001
        inferwatch choose throughput fidelity --option dtype=float32 --option dtype=int8 -o choice.html
        inferwatch choose chat --option "stable small" --option "nightly small"
    """
    if output and (Path(output).is_dir() or not os.access(Path(output).parent, os.W_OK)):
        raise InputError(f"--output: {output} cannot be written. Name a file in a folder that exists.")
    common, wanted = pairs("--set", settings), parse_needs(pairs("--needs", needs))
    request = ChooseRequest(
        benchmarks, [*(options or ())], common, margin, metric or [], max_rounds, max_time, worker, wanted
    )
    client = place.client()
    found = client.execute_choice(request, watch_terminal())
    for failed in (each for each in found.options if each.error):
        error = client.get_run(failed.run_ids[-1]).error
        if error and without_server_words(error) != error:  # the choice leaves those out, since it is passed on
            tell(f"{failed.name}: {error}")
    if as_json:
        print_json(found)
    else:
        _print(found)
    if found.measured:
        tell(f"The page is {write_report(client, ReportRequest(choice=found.experiment_id), output)}")
    return 1 if found.error else 0


def _print(found: Choice) -> None:
    if found.error and found.measured:
        print(inert(f"The choice was stopped early. {found.error}"))
    print(_paragraph(found.sentence), end="\n\n")
    if found.measured:
        names = [", ".join(filter(None, (each.heading, found.where(each)))) for each in found.figures]
        rows = [["Option", "Standing", *names]]
        rows += (
            [each.name, ", ".join([each.standing(), *each.flaws()]), *map(_cell, each.results)]
            for each in found.measured
        )
        header, *body = rows if len(found.measured) > MAX_ACROSS else [list(row) for row in zip(*rows, strict=True)]
        print_table(header, body)
        print(f"\n{_paragraph(found.basis_in_words())}")
    for note in (*found.problems(), *found.warnings):
        print(inert(f"- {note}"))
    print(end="", flush=True)


def _cell(figure: Figure) -> str:
    notes = ", ".join(filter(None, (figure.bounds(), "disturbed" if figure.disturbed else "")))
    return f"{figure.figure()} ({notes})" if notes else figure.figure()


def _paragraph(text: str) -> str:
    return textwrap.fill(inert(text), 120, break_on_hyphens=False, break_long_words=False)
