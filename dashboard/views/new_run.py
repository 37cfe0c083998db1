"""The New run page: a form that starts from a suite, a benchmark or an earlier run. It queues or schedules a run."""

from dataclasses import replace
from typing import Any

import streamlit as st
import tomli_w

from bench.config.load import Config
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand
from bench.spec.errors import InputError
from bench.spec.registry import load_suite, suite_names
from bench.spec.suite import on_server
from dashboard.components import schedule_form, typed, url_state, widgets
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
MENUS = "target", "server", "worker"


def render() -> None:
    config = client().config()
    heading, (first, second, third) = st.container(), st.columns(COLUMNS)
    with first:
        target, start = _choose_start(config)
    heading.title("Change or run a schedule" if target in config.saved else "New run", anchor=False)
    if st.query_params.get("target", target) != target:
        heading.warning("What the link starts from is not in this data directory or its config.")
    with second:
        server, location = _choose_server(start, config)
    with third:
        needs = choose_needs(start.needs)
    suite = load_suite(str(start.suite), location)
    if bool(location) != on_server(start.settings):  # the other form's values would mean something else here
        start = replace(start, settings={})
    st.text(suite.question)
    if server == "url" or (suite.served and not config.servers):
        st.caption("To measure a server from here, declare it in inferwatch.toml: `[servers.NAME]`, with its `url`.")
    if start.branch not in (None, MAIN_BRANCH):
        text = f"Like the run that it starts from, it counts for {start.branch}, and not for main."
        widgets.notice("branch", "gray", text)

    form = SettingsForm(suite, start.settings, target)
    form.draw()
    settings = words.changed_settings(suite.name, location | form.values)
    request = RunRequest(suite.name, None, settings, worker=needs.get("worker"), needs=needs)
    request = _described(request, start, target, form, config)
    suits_the_config = False  # which may name files and addresses that this form may not
    try:
        if not form.errors:
            checked, suits_the_config = run_form.checked(request, config), True
            client().read(run_form.require_allowed, config, suite.settings, checked)
    except InputError as error:
        form.add_error(error)
    if not may_change():
        st.info("The viewers' token cannot start or schedule runs.")
    elif st.button("Queue the run", type="secondary" if target in config.saved else "primary") and not form.errors:
        try:
            url_state.require_as_seen(*MENUS)
            widgets.open_run(submit_once(client().read(run_form.named, config, request, start)))
        except InputError as error:
            form.add_error(error)
    errors = st.container()
    _schedule(request, start, target, form, config, has_toml=suits_the_config)
    with errors:
        form.draw_errors()


def _choose_start(config: Config) -> tuple[str, RunRequest]:
    """Returns the choice, and the request that fills in the form."""
    queued = st.query_params.get("run", "")  # Back from a run that was just queued leads here with its id
    linked = client().read(runs.find, st.query_params.get("target", queued).removeprefix(RUN))
    earlier = [*client().read(runs.search, limit=EARLIER_RUNS), *filter(None, [linked])]
    repeatable = {RUN + run.run_id: run for run in earlier if run.suite in suite_names() and run.origin != "import"}
    suites = sorted(suite_names(), key=lambda name: name != DEFAULT_SUITE)
    options = {name: f"Suite: {words.suite(name)}" for name in suites}
    options |= {name: f"Benchmark: {name}" for name, each in config.benchmarks.items() if each.suite in suites}
    options |= {key: f"Run: {widgets.run_label(run)}" for key, run in repeatable.items()}
    back_to = next((each for each in (RUN + queued, st.query_params.get("saved")) if each in options), None)
    target = url_state.choice("Start from", "target", options, "server", "worker", default=back_to)
    if run := repeatable.get(target):
        request = replace(RunRequest.repeating(run), labels={} if run.experiment_id else run.labels)
    else:
        request = expand(target, config)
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


def _described(request: RunRequest, start: RunRequest, target: str, form: SettingsForm, config: Config) -> RunRequest:
    """Draws the fields for the run's name, labels and commit, and returns the request with what they hold."""
    first, second, third = st.columns(COLUMNS)
    own = "" if not start.benchmark or start.benchmark in (*config.benchmarks, start.suite) else start.benchmark
    with first:
        hint = client().read(run_form.named, config, request, start).benchmark or request.suite
        name = typed.text(
            "Name", "benchmark", own, target, placeholder=hint, help="What lists and trends call the run."
        )
    with second:
        help = "The commit under test. An environment with `build` builds it."
        commit = typed.text("Commit", "commit", start.commit or "", target, help=help)
    with third:
        before = [f"{key}={value}" for key, value in start.labels.items()]
        help = "One KEY=VALUE on each line. A search of the runs finds them."
        given = typed.lines("Labels", "labels", before, target, in_url=False, placeholder="KEY=VALUE", help=help)
    try:
        labels = dict(typed.pairs("Labels", given, "ticket=PERF-42"))
        return replace(request, benchmark=name or None, labels=labels, commit=commit or None, branch=start.branch)
    except InputError as error:
        form.add_error(error)
        return request


def _schedule(
    request: RunRequest, start: RunRequest, target: str, form: SettingsForm, config: Config, *, has_toml: bool
) -> None:
    is_change = target in config.saved and request.benchmark in (None, target)
    name = target if is_change else request.benchmark or schedule_form.free_name(start, config)
    before = config.benchmarks[target].schedule if target in config.benchmarks else None
    st.subheader("Its schedule" if is_change else "Or put it on a schedule", anchor=False)
    left, right = st.columns([1, 2], gap="large")
    with left:
        if not (cron := schedule_form.choose_cron(before.line if before else schedule_form.NIGHTLY, target)):
            return
        st.text(f"This changes {name}." if is_change else f"It will be named {name}.")
        if not is_change and not request.benchmark:
            st.caption("To call it something else, give a Name above.")
        schedule_form.say_what_is_dropped(request)
        if (
            may_change()
            and st.button("Save the schedule", type="primary" if is_change else "secondary")
            and not form.errors
        ):
            try:
                url_state.require_as_seen(*MENUS)
                schedule_form.save(request, name, cron, is_change=is_change)
            except InputError as error:
                form.add_error(error)
    if has_toml:
        table = {"suite": request.suite, "schedule": cron.line, "settings": request.settings, "needs": request.needs}
        right.caption("Or add this to inferwatch.toml, where a benchmark may name any file, folder or address.")
        right.code(tomli_w.dumps({"benchmarks": {name: {k: v for k, v in table.items() if v}}}), language="toml")
