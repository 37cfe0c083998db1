"""Puts a run's settings on a schedule."""

from itertools import count

import streamlit as st

from bench.config.cron import Cron
from bench.config.load import Config
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from dashboard import navigation
from dashboard.components import typed, widgets
from dashboard.formatting import markup, words
from dashboard.state import client, may_change
from storage.records import MAIN_BRANCH, Run, SavedSchedule, now

NIGHTLY = "0 2 * * *"


def free_name(request: RunRequest, config: Config) -> str:
    """The run's own name if no benchmark has it, and otherwise its suite's with a number."""
    names = (f"{request.suite}-{number}" if number else request.benchmark for number in count())
    return next(name for name in names if name and name not in config.saved and not config.has_taken(name))


def choose_cron(default: str, start: str) -> Cron | None:
    """None after a mistake, which it shows."""
    help = "A cron line: minute, hour, day, month and weekday. `0 2 * * 1-5` is 02:00 on Monday to Friday."
    line = typed.text("Schedule", "schedule", default, start, help=help)
    try:
        cron = Cron.parse(line, client().zone)
    except InputError as error:
        widgets.notice("wrong", "red", str(error))
        return None
    widgets.html(markup.quiet(f"{cron.in_words()}. Next: {widgets.when(cron.next_after(now()))}."))
    return cron


def save(request: RunRequest, name: str, cron: Cron, *, is_change: bool = False) -> None:
    """Saves the schedule, and opens its page. Raises InputError, also for a new one that would replace another."""
    suite = str(request.suite)
    schedule = SavedSchedule(name, suite, cron.line, words.changed_settings(suite, request.settings), request.needs)
    if not is_change and [each for each in client().saved_schedules() if each.name == name and each != schedule]:
        raise InputError(
            f"a schedule is named {name} already. Choose another name, or change that one under Schedules."
        )
    client().save_schedule(schedule)
    st.switch_page(navigation.page("schedules"), query_params={"saved": name})


def say_what_is_dropped(request: RunRequest) -> None:
    if request.labels or request.commit or request.branch not in (None, MAIN_BRANCH):
        st.caption("A schedule measures the software as it is each time. It keeps no commit, branch or labels.")


def offer(run: Run) -> None:
    """A button on a run's page. A run of a benchmark that is on a schedule needs none."""
    config, request = client().config(), RunRequest.repeating(run)
    is_scheduled = any(each.name == run.benchmark for each, _ in client().schedules())
    if not may_change() or run.origin == "import" or is_scheduled:
        return
    with st.popover("Schedule it", icon=":material/schedule:"):
        name = typed.text("Name", "schedule_name", free_name(request, config), run.run_id, in_url=False)
        cron = choose_cron(NIGHTLY, run.run_id)
        say_what_is_dropped(request)
        if st.button("Save the schedule", type="primary") and cron:
            try:
                save(request, name, cron)
            except InputError as error:
                widgets.notice("not saved", "red", words.capital(str(error)))
