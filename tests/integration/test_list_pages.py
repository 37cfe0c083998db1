"""The Runs, SQL and Compare pages."""

import html
import re
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from dashboard import state
from dashboard.components import widgets
from dashboard.data.schema import EXAMPLES
from dashboard.views import runs as runs_page
from storage.queries import runs
from tests.support.helpers import store_run
from tests.support.pages import charts, control, drawn, page, press, source, text

pytestmark = pytest.mark.usefixtures("service")


@pytest.fixture
def db(service):
    return service.db


def listed(**parameters):
    return re.findall(r'runs\?run=([^"]+)', source(page("runs", **parameters)))


@pytest.fixture
def unusual(db, monkeypatch):
    """A run whose row has all that a row can have, beside a plain one."""
    monkeypatch.setattr(widgets, "zone", lambda: ZoneInfo("Asia/Tokyo"))
    plain = store_run(db)
    run = store_run(db, 40, origin="cli", branch="wip", marks={"labels": {"ticket": "PERF-42", "by": 'zoë "z"'}})
    settings = run.settings | {"engine": "openai", "draft": "small/drafter"}
    more = {"disturbed": True, "exclusion": "a fan", "attempt": 2, "commit": "c0ffee" * 6, "settings": settings}
    runs.save(db, replace(run, finished_at=run.started_at + timedelta(seconds=185), **more))
    return run, plain


def test_a_search_finds_all_that_a_row_shows(unusual):
    row = re.search(r"<tr><td.*?</tr>", source(page("runs")), re.DOTALL)[0]
    shown = html.unescape(re.sub("<[^>]*>", " ", row))
    assert all(each in shown for each in ("JST", "3 min 5 s", "OpenAI-compatible", "command line", "c0ffee"))
    words = shown.split()
    assert [listed(find=" ".join(words[start::2])) for start in (0, 1)] == [[unusual[0].run_id]] * 2


def test_a_search_leaves_out_the_runs_that_do_not_show_it(unusual):
    typed = ("ticket: PERF-42", "ticket=PERF-42", "disturbed", "excluded", "OpenAI-compatible", "command line", "Feb")
    assert {each: listed(find=each) for each in typed} == {each: [unusual[0].run_id] for each in typed}


def test_a_search_finds_the_kind_of_server_by_its_name(db, unusual):
    runs.save(db, replace(unusual[1], facts={"server_kind": "trtllm"}))
    assert listed(find="TensorRT-LLM") == [unusual[1].run_id]


def test_the_pages_of_the_list_hold_each_run_once(db, monkeypatch):
    monkeypatch.setattr(runs_page, "PAGE", 2)
    run = store_run(db)
    for turn in range(4):  # all of one moment
        runs.save(db, replace(run, run_id=f"{run.run_id}{turn}"))
    found = [each for number in "123" for each in listed(page=number)]
    assert len(found) == len(set(found)) == 5
    assert "The list ends before this page" in text(page("runs", page="4"))


def test_a_choice_straight_after_typing_keeps_what_was_typed(db):
    store_run(db)
    app = drawn(control(page("runs").text_input, "Search").set_value("stub"))
    app.query_params.clear()  # the browser has not had the new URL yet
    app = drawn(control(app.selectbox, "Status").set_value("failed"))
    assert (app.text_input[0].value, sorted(app.query_params)) == ("stub", ["find", "status"])


def test_what_back_has_undone_stays_undone(db):
    store_run(db)
    app = drawn(control(page("runs").text_input, "Search").set_value("stub"))
    app.query_params.clear()
    app = drawn(control(drawn(app).selectbox, "Status").set_value("failed"))
    assert (app.text_input[0].value, sorted(app.query_params)) == ("", ["status"])


def test_an_example_is_chosen_again_after_an_edit():
    name, query = next(iter(EXAMPLES.items()))
    app = drawn(page("sql").selectbox[0].set_value(name))
    app.text_area[0].set_value("SELECT 1")
    app = drawn(press(app, "Run the query").selectbox[0].set_value(name))
    assert (app.text_area[0].value, app.selectbox[0].value) == (query, None)


def test_a_charts_choices_outlast_an_edit_of_the_query():
    app = page("sql", query="SELECT 1 AS a, 2 AS b, 3 AS c", show="chart", x="b", y="a")
    app.text_area[0].set_value("SELECT 0 AS new, 1 AS a, 2 AS b, 3 AS c")
    assert list(charts(press(app, "Run the query"))) == ["a by b"]


def test_the_table_tells_infinity_from_unknown():
    (frame,) = page("sql", query="SELECT unnest([1 / 0, NULL, 0 / 0]) AS ratio").dataframe
    assert frame.value["ratio"].fillna("NULL").tolist() == ["Infinity", "NULL", "NaN"]


def offers(app):
    return [each.proto for each in app.get("page_link") if "Measure now" in each.proto.label]


def test_compare_offers_to_measure_what_history_cannot_decide(db):
    one, other = (store_run(db, night, speed=speed).run_id for night, speed in enumerate((100, 60)))
    (link,) = offers(app := page("compare"))
    assert (link.page, link.query_string) == ("experiments", f"new=comparison&baseline_run={one}&candidate_run={other}")
    assert "inferwatch compare" not in text(app)
    assert control(app.selectbox, "Baseline").value == one


def test_compare_does_not_offer_to_measure_what_history_has_decided(db):
    for night, speed in enumerate((100, 101, 99, 100, 102, 98, 100, 60)):
        store_run(db, night, speed=speed)
    assert not offers(page("compare"))


def test_a_viewer_is_not_offered_to_measure(service, db):
    for night in range(2):
        store_run(db, night)
    state.bind(service, has_login=True)
    assert not offers(page("compare"))
