"""The Schedules page: each benchmark's next and last run, the workers, and the queue."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import streamlit as st
from markupsafe import Markup

import bench
from bench.config.benchmarks import Benchmark
from bench.config.cron import Cron
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import require_allowed
from bench.service.records import WorkerInfo
from bench.spec.display import count
from bench.spec.errors import InputError
from bench.spec.needs import in_words
from dashboard import navigation
from dashboard.components import url_state, widgets
from dashboard.data import runs, schedules
from dashboard.formatting import markup, words
from dashboard.state import client, may_change
from storage.records import Run, now

PAGE = 15
MAX_QUEUED = 15
WIDTHS = [4.2, 3.4, 3.6, 5.6]


def render() -> None:
    st.title("Schedules and workers", anchor=False)
    pending = client().read(runs.pending)
    _benchmarks(pending)  # first, so that a new entry in the queue moves none of their buttons
    _replaced()
    st.subheader("Workers", anchor=False)
    widgets.keep_fresh(lambda: _workers(pending), is_busy=bool(pending))
    if queued := [run for run in pending if run.status == "queued"]:
        _queue(queued)


def _workers(pending: Sequence[Run]) -> None:
    if rows := [_worker_row(worker, pending) for worker in client().workers()]:
        widgets.plain_table(("Worker", "Devices", "Current run"), rows, even=True)
    else:
        st.info("No worker has joined. `inferwatch credentials` on the service's machine says how one does.")


def _worker_row(worker: WorkerInfo, pending: Sequence[Run]) -> tuple[str, str, str]:
    if worker.away_since:
        state = markup.over(markup.tag("away", "orange"), f"since {widgets.when(worker.away_since)}")
    elif worker.version != bench.__version__:
        state = markup.over(markup.tag("takes no runs", "red"), f"Its Inferwatch is {worker.version}. Upgrade it.")
    else:
        running = [
            markup.over(markup.link(run.benchmark, "runs", run=run.run_id), widgets.progress_words(run))
            for run in pending
            if run.run_id in worker.running
        ]
        state = markup.joined(running, "<br>") or markup.quiet("Idle")
    about = ["the service's machine" if worker.is_local else "", *(f"tag {tag}" for tag in worker.tags)]
    return markup.over(worker.name, " · ".join(filter(None, about))), "\n".join(worker.devices), state


def _queue(queued: Sequence[Run]) -> None:
    st.subheader("Queue", anchor=False)
    for place, run in enumerate(queued[:MAX_QUEUED], 1):
        text, button = st.columns([sum(WIDTHS[:3]), WIDTHS[3]], vertical_alignment="center")
        with text:
            waiting = f"Queued {widgets.ago(run.queued_at)} · {widgets.progress_words(run)}"
            widgets.html(markup.over(f"{place}. {run.benchmark}", waiting))
        with button:
            widgets.change_button("Cancel", partial(client().cancel, run.run_id), f"cancel/{run.run_id}")
    if more := len(queued[MAX_QUEUED:]):
        st.page_link(navigation.page("runs"), label=f"{more} more", query_params={"status": "queued"})


def _benchmarks(pending: Sequence[Run]) -> None:
    title, search = st.columns([3, 1], vertical_alignment="bottom")
    title.subheader("Benchmarks", anchor=False)
    config, scheduled = client().config(), {benchmark.name: benchmark for benchmark, _ in client().schedules()}
    just_saved = st.query_params.get("saved")
    benchmarks = sorted((scheduled | config.declared).values(), key=lambda each: each.name != just_saved)
    if just_saved in config.saved:
        widgets.notice("saved", "green", f"{just_saved} is on its schedule.")
    if not benchmarks:
        st.info("Nothing is on a schedule. Schedule a run from its page or under New run, or in inferwatch.toml.")
    if len(benchmarks) > PAGE:
        with search:
            wanted = url_state.text("Find a benchmark", "find", "page").lower()
        benchmarks = [each for each in benchmarks if wanted in f"{each.name} {words.suite(each.suite)}".lower()]
    paused, last = client().read(schedules.paused_since), client().read(schedules.last_runs)
    overdue = {alert.benchmark for alert in client().alerts() if alert.kind == "stale"}
    for each in url_state.paged(benchmarks, PAGE):
        name, cron = each.name, each.schedule if each.name in scheduled else None
        row = st.container(border=True)
        about, upcoming, previous, actions = row.columns(WIDTHS, vertical_alignment="center")
        about.html(_about(each, cron))
        upcoming.html(_upcoming(cron, paused.get(name), is_overdue=name in overdue))
        previous.html(_previous(last.get(name), [run for run in pending if run.benchmark == name]))
        with actions, st.container(horizontal=True, horizontal_alignment="right", gap="xsmall"):
            _actions(each, cron, is_paused=name in paused)
        try:
            if each.is_saved:
                require_allowed(each, config)
        except InputError as error:
            with row:
                widgets.notice("cannot run", "red", words.capital(str(error)))
    if benchmarks:
        st.caption("Times are in your browser's time zone. A paused schedule queues nothing, and is never overdue.")
    if may_change():
        st.page_link(navigation.page("new_run"), label="New schedule", icon=":material/add:")


def _about(benchmark: Benchmark, cron: Cron | None) -> Markup:
    parts = [words.suite(benchmark.suite), cron.in_words() if cron else "when asked"]
    parts += [f"needs {in_words(benchmark.needs)}"] if benchmark.needs else []
    parts += ["from the config"] if benchmark.name in client().config().declared else []
    return markup.over(benchmark.name, " · ".join(parts))


def _upcoming(cron: Cron | None, paused_since: datetime | None, *, is_overdue: bool) -> Markup:
    if not cron:
        return markup.quiet("No schedule")
    if paused_since:
        return markup.over(markup.tag("paused", "orange"), f"since {widgets.when(paused_since)}")
    slot, flag = cron.next_after(now()), markup.tag("overdue", "orange") if is_overdue else ""
    return markup.over(markup.joined([f"Next {widgets.ago(slot)}", flag], " "), widgets.when(slot))


def _previous(last: Run | None, pending: Sequence[Run]) -> Markup:
    """A run that is under way takes the place of the last one."""
    if not (run := pending[0] if pending else last):
        return markup.quiet("Has not run yet")
    link = markup.link("Now" if pending else f"Last {widgets.ago(run.queued_at)}", "runs", run=run.run_id)
    below = (
        f"and {count(len(pending) - 1, 'more run')}" if pending[1:] else widgets.when(run.started_at or run.queued_at)
    )
    return markup.over(markup.joined([link, markup.status(run.status)], " "), below)


def _actions(benchmark: Benchmark, cron: Cron | None, *, is_paused: bool) -> None:
    name = benchmark.name
    widgets.start_button("Run now", RunRequest(benchmark=name), f"now/{name}", follow=False)
    if cron:
        label = "Resume" if is_paused else "Pause"
        widgets.change_button(label, partial(client().pause, name, not is_paused), f"pause/{name}")
    if benchmark.is_saved and may_change():
        with st.popover("Edit", key=f"edit/{name}"):
            link = {"target": name}
            st.page_link(navigation.page("new_run"), label="Change it", query_params=link, icon=":material/tune:")
            _remove_button(name)


def _remove_button(name: str) -> None:
    widgets.change_button("Remove it, and keep its runs", partial(client().remove_schedule, name), f"remove/{name}")


def _replaced() -> None:
    """Lists the saved schedules whose names the config has taken since."""
    for name in [each.name for each in client().saved_schedules() if client().config().has_taken(each.name)]:
        text = f"The saved schedule {name} does not run while the config has something of that name."
        widgets.notice("replaced", "orange", text)
        _remove_button(name)
