"""Pieces that several pages draw. Text from users and models goes through st.text, st.code or `markup`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from itertools import count
from zoneinfo import ZoneInfo

import streamlit as st
from markupsafe import Markup

from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from dashboard import navigation
from dashboard.charts.style import Chart, specification
from dashboard.components.failures import drawing, guarded
from dashboard.components.starting import submit_once
from dashboard.data import run_form
from dashboard.formatting import markup, words
from dashboard.formatting.markup import Colour
from dashboard.state import client, has_news, may_change
from storage.errors import StorageError
from storage.records import Run, now

BUSY_SECONDS, IDLE_SECONDS = 4, 15  # between an open tab's looks at the service, which shares its cores with the runs
ARROW = ":material/arrow_forward:"


def zone() -> tzinfo:
    """The time zone of the visitor's browser."""
    try:
        return ZoneInfo(st.context.timezone or "UTC")
    except (LookupError, ValueError, OSError):
        return UTC


def when(moment: datetime | None) -> str:
    return words.when(moment, zone())


def ago(moment: datetime) -> str:
    return words.from_now(moment, now())


def html(content: Markup) -> None:
    st.html(str(content))


def plain_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, even: bool = False, first: str = "") -> None:
    """st.table would read the cells as Markdown, and st.dataframe does not wrap them."""
    html(markup.table(header, rows, even=even, first=first))


def notice(label: str, colour: Colour, text: str) -> None:
    html(
        markup.joined(
            [markup.tag(label, colour), Markup('<span style="white-space: pre-wrap">{}</span>').format(text)], " "
        )
    )


def charts(drawn: Sequence[Chart | None]) -> None:
    """Draws the charts two to a row."""
    present = [chart for chart in drawn if chart is not None]
    for start in range(0, len(present), 2):
        for column, chart in zip(st.columns(min(2, len(present)), gap="large"), present[start:], strict=False):
            column.vega_lite_chart(specification(chart), width="stretch")


def plots(drawn: Sequence[Markup]) -> None:
    """Draws trends two to a row. Each may have a legend under it."""
    if drawn:
        cells = markup.joined(Markup("<div>{}</div>").format(each) for each in drawn)
        html(Markup('<div class="plots">{}</div>').format(cells))


def keep_fresh(draw: Callable[[], None], *, is_busy: bool) -> None:
    """Redraws a part of the page every few seconds, and the whole page once anything has been stored."""
    calls = count()

    @st.fragment(run_every=BUSY_SECONDS if is_busy else IDLE_SECONDS)
    def part() -> None:
        if next(calls) and has_news():  # not the first time, or steady writes would keep the page from being drawn
            st.rerun()
        with drawing():
            draw()

    part()


def progress_words(run: Run) -> str:
    progress = client().progress(run.run_id)
    return progress.message if progress else run.status.capitalize()


def change_button(label: str, change: Callable[[], object], key: str | None = None) -> None:
    """A button that makes the change before the page is drawn again. Viewers do not get it."""
    if may_change():
        st.button(label, key, on_click=guarded(change))


def start_button(label: str, request: RunRequest, key: str, *, follow: bool = True) -> None:
    """Queues the run, and opens it."""
    if may_change() and st.button(label, key=key, icon=":material/play_arrow:"):
        try:
            run_id = submit_once(request)
        except (InputError, StorageError) as error:
            notice("not queued", "red", str(error))
        else:
            if follow:
                open_run(run_id)
            st.rerun()


def again_button(run: Run, key: str) -> bool:
    """Queues the same work. Returns whether this visitor may."""
    if run.origin == "import" or not may_change():
        return False
    if client().read(run_form.is_undeclared, client().config(), run):
        help = (
            "It names an address, a folder or a file that the config does not declare. Declare that, or use the "
            "command under the run's Settings and facts."
        )
        st.button("Run again", key, help, icon=":material/play_arrow:", disabled=True)
        return False
    start_button("Run again", client().read(run_form.repeating, client().config(), run), key)
    return True


def open_run(run_id: str) -> None:
    st.switch_page(navigation.page("runs"), query_params={"run": run_id})


def run_link(run_id: str, label: str = "Open the run") -> None:
    st.page_link(navigation.page("runs"), label=label, query_params={"run": run_id}, icon=ARROW)


def trend_link(workload_id: str | None) -> None:
    place = {"workload": str(workload_id)}
    st.page_link(navigation.page("trends"), label="Trends", query_params=place, icon=":material/show_chart:")


def run_label(run: Run) -> str:
    """A run in a menu. It ends with a part of the id, since two runs may differ in nothing else."""
    moment = when(run.started_at or run.queued_at)
    parts = (run.benchmark, run.hardware, moment, words.setup(replace(run, hardware=None)))  # a menu cuts the end
    return " · ".join(filter(None, (*parts, "excluded" if run.exclusion else "", run.run_id[-6:])))


def exclusion(run: Run, role: str = "") -> None:
    if run.exclusion:
        notice(f"{role} excluded from trends".strip(), "orange", run.exclusion)


def nothing_yet(what: str) -> None:
    st.info(
        f"No {what} yet. Start a run here, schedule one in inferwatch.toml, or bring some with `inferwatch import`."
    )
    st.page_link(navigation.page("new_run"), label="New run", icon=":material/play_arrow:")
