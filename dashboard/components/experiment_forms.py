"""The forms that start a comparison, a bisection and a choice. A link can fill in each field.

With `baseline_run=ID&candidate_run=ID`, a comparison starts from what differs between two stored runs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import streamlit as st

from bench.config.load import Config
from bench.experiments.bisect.plan import alert_to_bisect
from bench.experiments.bisect.request import DEFAULT_RUNS, BisectRequest
from bench.experiments.choose.request import DEFAULT_ROUNDS, ChooseRequest
from bench.experiments.compare.request import DEFAULT_PAIRS, CompareRequest
from bench.service.client import ExperimentRequest
from bench.spec.display import first_few
from bench.spec.errors import InputError, RunError
from bench.spec.quantities import DEFAULT_MARGIN
from bench.spec.registry import suite_names
from dashboard.components import typed, url_state, widgets
from dashboard.components.starting import start_once
from dashboard.components.worker_choice import choose_needs
from dashboard.data import variants
from dashboard.formatting import markup, messages, words
from dashboard.state import client, may_change
from dashboard.suite_views.wording import DEFAULT_SUITE

# A form draws its fields, and returns a function that makes the request of them or raises InputError.
MakeRequest = Callable[[], ExperimentRequest]

_VARIANT_HELP = "On each line, a server, an environment, a benchmark or KEY=VALUE. `commit=REV` builds that revision."


def _comparison(config: Config) -> MakeRequest:
    linked = [st.query_params.get(f"{side}_run", "") for side in ("baseline", "candidate")]
    start, found = f"comparison {linked}", variants.Variants(_first_target(config), [], [], [], [])
    try:
        found = client().read(variants.of_runs, config, *linked) if any(linked) else found
    except InputError as error:
        widgets.notice("not filled in", "orange", words.capital(str(error)))
    for caution in found.cautions:
        widgets.notice("warning", "orange", caution)
    target = _choose_target(_targets(config), found.target)
    (left, right), hints = st.columns(2), {"placeholder": "As it is, or a name or KEY=VALUE", "help": _VARIANT_HELP}
    with left:
        baseline = typed.lines("Baseline", "baseline", found.baseline, start, in_url=True, **hints)
    with right:
        candidate = typed.lines("Candidate", "candidate", found.candidate, start, in_url=True, **hints)
    _declared_names(config)
    settings = _settings(start, found.common)
    limits = _limits(start, "Most pairs", "max_pairs", DEFAULT_PAIRS)

    def request() -> CompareRequest:
        if baseline == candidate:
            raise InputError("Baseline and Candidate are the same. Say what the candidate is to do differently.")
        return CompareRequest(target, baseline, candidate, settings(), **limits)

    return request


def _bisection(config: Config) -> MakeRequest:
    if not any(each.build for each in config.environments.values()):
        st.info(
            "A bisection builds each commit. In the config, give an environment a `checkout` and a `build` command."
        )
    incidents = {
        each.incident_id: f"Incident: {each.benchmark} since {widgets.when(each.started_at)}"
        for each in client().incidents()
        if alert_to_bisect(each)
    }
    single = {name: label for name, label in _targets(config).items() if not config.cells(name)}
    options, start = incidents | single, "bisection"
    target = _choose_target(options, next(iter(incidents), _first_target(config)))
    left, right = st.columns(2)
    hint = "The incident's own" if target in incidents else "A hash, a tag or a branch"
    with left:
        good = typed.text("Good revision", "good", "", start, placeholder=hint)
    with right:
        bad = typed.text("Bad revision", "bad", "", start, placeholder=hint)
    settings = _settings(start, [], "environment=NAME")
    first, second, third = st.columns(3)
    with first:
        metric = typed.text("Metric", "metric", "", start, placeholder="Whatever is most clearly worse")
    with second:
        most = _count("Most runs", "max_runs", DEFAULT_RUNS, start)
    with third:
        needs = choose_needs({}, offers_each=False)

    def request() -> BisectRequest:
        if target not in incidents and not (good and bad):
            raise InputError("Say where to search: give both a Good revision and a Bad revision.")
        ends = good or None, bad or None
        return BisectRequest(target, *ends, [], metric or None, settings(), most, needs.get("worker"), needs)

    return request


def _choice(config: Config) -> MakeRequest:
    targets, start = _targets(config), "choice"
    first = [_first_target(config)]
    benchmarks = st.multiselect("What to measure", [*targets], first, **typed.field("benchmarks", first, start))
    options = typed.lines(
        "Options",
        "options",
        [],
        start,
        placeholder="One on each line",
        help="Each line has names and KEY=VALUE, as in `staging concurrency=8`. A server's matrix stands for all of "
        "its variants. Without any line, the options are the cells of a benchmark's matrix.",
    )
    _declared_names(config)
    settings = _settings(start, [])
    limits = _limits(start, "Most rounds", "max_rounds", DEFAULT_ROUNDS)

    def request() -> ChooseRequest:
        if not options and not any(map(config.cells, benchmarks)):
            raise InputError("Options is empty. Give two or more, one on each line, or name a server's matrix.")
        return ChooseRequest(benchmarks, [*options], settings(), **limits)

    return request


@dataclass(frozen=True)
class Form:
    purpose: str
    draw: Callable[[Config], MakeRequest]
    menus: tuple[str, ...] = ("target",)


FORMS = {
    CompareRequest.kind: Form("Is the candidate better or worse? The two are measured in turns.", _comparison),
    BisectRequest.kind: Form("Which commit made it worse? The commits between two are built and measured.", _bisection),
    ChooseRequest.kind: Form("Which deployment is best? Every option is measured, in turns.", _choice, ()),
}


def show(kind: str) -> None:
    """Draws the form, and opens the experiment that it starts."""
    st.text(FORMS[kind].purpose)
    request = FORMS[kind].draw(client().config())
    if not may_change():
        st.info("The viewers' token cannot start experiments.")
    elif st.button(f"Start the {kind}", type="primary"):
        try:
            url_state.require_as_seen("worker", *FORMS[kind].menus)
            st.query_params["experiment"] = start_once(request())
        except (InputError, RunError) as error:
            widgets.notice("not started", "red", words.capital(messages.of_fields(str(error))))
        else:
            st.rerun()


def _choose_target(options: dict[str, str], default: str) -> str:
    target = url_state.choice("What to measure", "target", options, default=default)
    if st.query_params.get("target", target) != target:
        st.warning("What the link is to measure is not in this data directory or its config.")
    return target


def _targets(config: Config) -> dict[str, str]:
    matrices = {each.matrix: f"Matrix: {each.matrix}" for each in config.benchmarks.values() if each.matrix}
    suites = {name: f"Suite: {words.suite(name)}" for name in suite_names() if name not in config.benchmarks}
    return {name: f"Benchmark: {name}" for name in config.benchmarks} | matrices | suites


def _first_target(config: Config) -> str:
    return next(iter(config.declared), DEFAULT_SUITE)


def _declared_names(config: Config) -> None:
    kinds = {"Servers": [*config.servers], "Environments": [*config.environments]}
    if named := [f"{kind}: {first_few(names)}." for kind, names in kinds.items() if names]:
        widgets.html(markup.quiet(" ".join(named)))


def _settings(start: str, default: list[str], example: str = "output_tokens=64") -> Callable[[], dict[str, Any]]:
    help = "For every run of the experiment, on top of the benchmark's own: one KEY=VALUE on each line."
    given = typed.lines("Settings", "settings", default, start, placeholder=f"Such as {example}", help=help)
    return lambda: dict(typed.pairs("Settings", given, example))


def _count(label: str, parameter: str, default: int, start: str) -> int:
    return int(st.number_input(label, value=default, **typed.field(parameter, default, start)))


def _limits(start: str, label: str, parameter: str, default: int) -> dict[str, Any]:
    """The fields that the requests for a comparison and for a choice have in common."""
    left, right = st.columns([1, 2])
    with left:
        margin = typed.text("Margin", "margin", DEFAULT_MARGIN, start, help="A smaller difference counts as none.")
    with right:
        help = "Each NAME or NAME=MARGIN, with commas between them, as in `ttft_ms=10%, tpot_ms`."
        metrics = typed.text("Metrics", "metrics", "", start, placeholder="The headline metrics", help=help)
    first, second, third = st.columns(3)
    with first:
        most = _count(label, parameter, default, start)
    with second:
        max_time = typed.text("Time limit", "max_time", "", start, placeholder="None, or such as 30m")
    with third:
        needs = choose_needs({}, offers_each=False)
    return {
        "margin": margin,
        "metrics": [word.strip() for word in metrics.split(",") if word.strip()],
        parameter: most,
        "max_time": max_time or None,
        "worker": needs.get("worker"),
        "needs": needs,
    }
