"""The New run page: a form that starts from a suite, a benchmark or an earlier run."""

from collections.abc import Mapping
from typing import Any

import streamlit as st
import tomli_w

from bench.config.benchmarks import checked_settings
from bench.config.cron import Cron
from bench.config.load import Config
from bench.config.toml_tables import NAME
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand
from bench.spec.errors import InputError
from bench.spec.registry import load_suite, suite_names
from bench.spec.settings import as_json
from bench.spec.suite import on_server
from dashboard.components import url_state, widgets
from dashboard.components.settings_form import COLUMNS, SettingsForm
from dashboard.components.starting import submit_once
from dashboard.components.worker_choice import choose_needs
from dashboard.data import run_form, runs
from dashboard.formatting import words
from dashboard.state import client, may_change
from dashboard.suite_views.wording import DEFAULT_SUITE
from storage.records import MAIN_BRANCH

EARLIER_RUNS = 20
RUN = "run:"  # no suite or benchmark has a colon in its name


def render() -> None:
    config = client().config()
    st.title("New run", anchor=False)
    warning, (first, second, third) = st.container(), st.columns(COLUMNS)
    with first:
        target, start = _choose_start(config)
    if st.query_params.get("target", target) != target:
        warning.warning("What the link starts from is not in this data directory or its config.")
    with second:
        server, location = _choose_server(start, config)
    with third:
        needs = choose_needs(start.needs)
    suite = load_suite(str(start.suite), location)
    if bool(location) != on_server(start.settings):  # the other form's values would mean something else here
        start = RunRequest(suite.name, branch=start.branch)
    st.text(suite.question)
    if start.branch not in (None, MAIN_BRANCH):
        text = f"Like the run that it starts from, it counts for {start.branch}, and not for main."
        widgets.notice("branch", "gray", text)

    form = SettingsForm(suite, start.settings, f"{target}/{server}")
    form.draw()
    settings = words.changed_settings(suite.name, location | form.values)
    suits_the_config = False  # which may name files and addresses that this form may not
    try:
        if not form.errors:
            checked, suits_the_config = _checked(suite.name, settings, config), True
            client().read(run_form.require_allowed, config, suite.settings, checked)
    except InputError as error:
        form.add_error(error)
    if not may_change():
        st.info("The viewers' token cannot start runs.")
    elif st.button("Queue the run", type="primary") and not form.errors:
        benchmark = start.benchmark if _is_unchanged(start, settings, config) else None
        try:
            worker = needs.get("worker")
            request = RunRequest(suite.name, benchmark, settings, branch=start.branch, worker=worker, needs=needs)
            widgets.open_run(submit_once(request))
        except InputError as error:
            form.add_error(error)
    form.draw_errors()
    if suits_the_config:
        _schedule_lines(suite.name, settings, needs, config)


def _choose_start(config: Config) -> tuple[str, RunRequest]:
    """Returns the choice, and the request that fills in the form."""
    linked = client().read(runs.find, st.query_params.get("target", "").removeprefix(RUN))
    earlier = [*client().read(runs.search, limit=EARLIER_RUNS), *filter(None, [linked])]
    repeatable = {RUN + run.run_id: run for run in earlier if run.suite in suite_names() and run.origin != "import"}
    suites = sorted(suite_names(), key=lambda name: name != DEFAULT_SUITE)
    options = {name: f"Suite: {words.suite(name)}" for name in suites}
    options |= {name: f"Benchmark: {name}" for name in config.benchmarks}
    options |= {key: f"Run: {widgets.run_label(run)}" for key, run in repeatable.items()}
    target = url_state.choice("Start from", "target", options, "server")
    request = RunRequest.repeating(repeatable[target]) if target in repeatable else expand(target, config)
    return target, client().read(run_form.masked, request)


def _choose_server(start: RunRequest, config: Config) -> tuple[str, dict[str, Any]]:
    """Returns the choice, and the setting that names that server. A run in its own process has no such setting."""
    suite, default = load_suite(str(start.suite)), None
    options = {} if suite.is_served else {"none": "In the run's own process"}
    if suite.served or suite.is_served:
        options |= {name: f"Server: {name}" for name in config.servers}
    if on_server(start.settings):
        default = start.settings.get("server") or "url"
        options[default] = f"Server: {start.settings.get('server') or start.settings.get('url')}"
    if not options:
        st.info("This suite measures a server. Declare one in the config, under [servers.NAME].")
        st.stop()
    server = url_state.choice("Where the model runs", "server", options, default=default)
    if server == "none":
        return server, {}
    return server, {"url": start.settings["url"]} if server == default == "url" else {"server": server}


def _checked(suite: str, settings: Mapping[str, Any], config: Config) -> dict[str, Any]:
    return as_json(checked_settings(load_suite(suite), settings, config.servers, config.environments))


def _is_unchanged(start: RunRequest, settings: Mapping[str, Any], config: Config) -> bool:
    """A run with other settings is no longer that benchmark, and must not pass for its latest result."""
    try:
        return _checked(str(start.suite), start.settings, config) == _checked(str(start.suite), settings, config)
    except InputError:  # the form started from a run of an older release
        return False


def _schedule_lines(suite: str, settings: dict[str, object], needs: dict[str, Any], config: Config) -> None:
    st.subheader("To put it on a schedule", anchor=False)
    left, right = st.columns([1, 2], gap="large")
    with left:
        names = (f"{suite}-{number}" for number in range(1, len(config.benchmarks) + 2))
        name = st.text_input("Name", next(each for each in names if each not in config.benchmarks)).strip()
        line = st.text_input("Schedule", "0 2 * * *", help="A cron line: minute, hour, day, month and weekday.")
    with right:
        try:
            if not NAME.fullmatch(name) or name in config.declared:
                raise InputError("The name must be a new one, of letters, digits, dots, dashes and underscores.")
            cron = Cron.parse(line, config.zone)
        except InputError as error:
            widgets.notice("wrong", "red", str(error))
            return
        table = {"suite": suite, "schedule": cron.line, "settings": settings, "needs": needs}
        st.code(tomli_w.dumps({"benchmarks": {name: {k: v for k, v in table.items() if v}}}), language="toml")
        st.text(f"Add this to inferwatch.toml. {cron.in_words()}.")
