"""The pages, through Streamlit's own test runner."""

import shlex
from contextlib import closing
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import dashboard
from bench.cli.main import build_parser
from bench.service.config import load_config
from bench.service.service import Service
from bench.spec.registry import find_metric, load_suite, suite_names
from bench.spec.settings import as_json
from bench.suites.throughput import power
from dashboard import state, words
from dashboard.charts import GREEN, VERMILION, trend_chart
from storage import alerts, history, runs
from storage.records import now
from tests.helpers import FIRST_NIGHT, NO_CONFIG, configured, ended, eventually, started, store_run
from tests.mock_server import mock_server
from tests.models import write_model

MARKUP = "<img src=x> ![a](https://site.example/a.png) **b** :red[c]"


@pytest.fixture
def db(home):
    """That of a service whose queue is not started."""
    with closing(Service(home, NO_CONFIG)) as service:
        state.bind(service)
        yield service.db


def page(name, **parameters):
    app = AppTest.from_file(Path(dashboard.__file__).with_name("app.py"), default_timeout=60)
    app.switch_page(f"views/{name}.py").query_params.update(parameters)
    return drawn(app)


def drawn(pending):
    app = pending.run()
    assert not app.exception
    return app


def text(app):
    return " ".join(element.value for element in app.text)


def html(app):
    return " ".join(element.proto.body for element in app.get("html"))


def press(app, label):
    return drawn(next(button for button in app.button if button.label == label).click())


@pytest.mark.parametrize("name", ["overview", "trends", "runs"])
def test_an_empty_page_says_what_to_do(db, name):
    assert "Start a run here" in page(name).info[0].value


def test_every_suites_results_and_trends_are_drawn(db, tiny, retriever_folder):
    small = {"model": tiny(), "output_tokens": 10}
    for suite, settings in {
        "throughput": small | {"prompt_tokens": 4},
        "speculative": small | {"draft": tiny(), "cases": 2, "p_min": 0},
        "lookahead": small | {"cases": 2},
        "numerics": small | {"cases": 1, "invariant": True, "reference": tiny()},
        "retrieval": {"model": str(retriever_folder)},
    }.items():
        _, run = (store_run(db, night, suite=suite, **settings) for night in range(2))
        detail, overview = html(page("runs", run=run.run_id)), html(page("overview"))
        for metric in set(load_suite(suite).metrics) - set(power.METRICS):
            assert (words.heading(metric) in detail) == (metric.name != "position_acceptance")  # which is a chart
            assert (words.heading(metric) in overview) == metric.headline
            series = history.series_of_workload(db, run.workload_id)
            known = [each for each in series if each.metric == metric.name and history.points(db, each.series_id)]
            trends = page("trends", workload=run.workload_id, metric=metric.name)
            assert len(trends.get("vega_lite_chart")) == len(known)


def test_a_declared_server_is_chosen_in_the_form_and_its_sweep_is_drawn(home):
    with mock_server() as server:
        home.config.write_text(f'[servers.s]\nurl = "{server.url}"')
        with started(home, load_config(home.config)) as service:
            state.bind(service)
            form = page("new_run", target="server:s")
            for name, value in {"output_tokens": "4", "requests": "4", "max_ttft_ms": "60000"}.items():
                form.text_input(key=f"server:s/{name}").set_value(value)
            press(form, "Queue the run")
            run = ended(service, runs.recent(service.db, 1)[0].run_id)
            assert len(page("runs", run=run.run_id).get("vega_lite_chart")) == 1
            assert "Highest concurrency within the limits" in html(page("overview"))
            assert "--set server=s" in words.command(run)


def test_a_regression_shows_on_the_overview_and_at_its_run_on_the_trend(db):
    stored = [store_run(db, night, speed=100 if night < 7 else 70) for night in range(10)]
    store_run(db, 10, speed=20, then="disturb")
    for name in ("overview", "trends", "alerts"):
        assert "Speed went from 100 to 70.0" in text(page(name))
    (alert,) = alerts.still_open(db)
    chart = trend_chart(history.points(db, alert.series_id), [alert], find_metric(stored[0], "speed"))
    assert list(chart.layer[0].data["time"]) == [stored[7].started_at]
    assert list(chart.layer[-1].data["counts"]) == [True] * 10 + [False]


def test_a_gain_whose_outputs_changed_is_not_drawn_as_an_improvement(db):
    stored = [store_run(db, night, speed=100 if night < 7 else 140) for night in range(12)]
    (gain,) = alerts.improvements(db, stored[0].started_at)
    drawn = history.points(db, gain.series_id), [gain], find_metric(stored[0], "speed")
    colours = [trend_chart(*drawn, doubted=doubted).layer[0].data["colour"][0] for doubted in ([], [gain])]
    assert colours == [GREEN, VERMILION]


def test_the_alerts_of_a_run_are_explained_and_decided_together(db):
    for night in range(10):
        slow = night > 5
        store_run(db, night, speed=100 - 30 * slow, latency=10 + 5 * slow, marks={"commit": MARKUP * slow or "abc"})
    assert "And 1 more from the same run" in text(page("overview"))
    app = page("alerts", alert=alerts.still_open(db)[0].alert_id)
    assert "<td>commit</td><td>abc</td><td>&lt;img" in html(app)
    app.text_input[0].set_value(MARKUP)
    app = press(app, "Accept as the new level")
    assert [(each.state, each.note) for each in alerts.closed(db, 9)] == [("accepted", MARKUP)] * 2
    assert MARKUP in text(app)
    assert "No alert is open" in page("alerts").info[0].value
    press(app, "Reopen")
    assert [each.state for each in alerts.still_open(db)] == ["confirmed"] * 2


def test_faster_with_other_outputs_is_not_shown_as_better(db, tmp_path):
    first = (now() - FIRST_NIGHT).days - 9
    small = {"suite": "numerics", "cases": 1, "batch_sizes": 1, "concurrency": 1, "output_tokens": 4}
    for night in range(9):
        store_run(db, first + night, speed=100 if night < 5 else 170, model=str(tmp_path))
    assert "Better this week" in [each.value for each in page("overview").subheader]
    for seed in (0, 1):
        store_run(db, first + 4 + seed, model=write_model(tmp_path, seed=seed), **small)
    overview = page("overview")
    assert "Better this week" not in [each.value for each in overview.subheader]
    assert "It may be no gain" in text(overview)
    assert "Pinned output" in html(page("alerts"))


def test_a_broken_config_and_a_failed_delivery_show_on_the_overview(home):
    with started(home, configured(home, 'notify = ["env:NOT_SET"]')) as service:
        state.bind(service)
        store_run(service.db, speed=5)
        service.notify(now())
        home.config.write_text("timezon = 'UTC'")
        eventually(lambda: service.config_error)
        shown = text(page("overview"))
        assert "Did you mean 'timezone'" in shown
        assert "NOT_SET is not set" in shown
        assert "NOT_SET is not set" in html(page("alerts"))


def test_a_models_text_is_never_read_as_markup(db):
    run = store_run(db, text=MARKUP, model=MARKUP)
    for app in (page("overview"), page("runs", run=run.run_id)):
        assert MARKUP in text(app)
        assert "<img" not in html(app)
        assert not any("site.example" in element.value for element in (*app.markdown, *app.caption, *app.title))


def test_the_command_on_a_runs_page_repeats_it(db):
    run = store_run(db, text="a 'b' $(c)", size=3, branch="-x")
    command = words.command(run)
    arguments = build_parser().parse_args(shlex.split(command)[1:])
    again = store_run(db, 1, branch=arguments.branch, **dict(pair.split("=", 1) for pair in arguments.set))
    assert (again.workload_id, again.settings) == (run.workload_id, run.settings)


def test_workloads_that_look_alike_say_how_they_differ(db):
    first, second = words.workload_labels([store_run(db), store_run(db, size=2)]).values()
    assert second == f"{first} · size 2"


def test_the_form_of_every_suite_queues_its_defaults(db):
    for suite in suite_names():
        press(page("new_run", target=suite), "Queue the run")
        assert runs.recent(db, 1)[0].settings == as_json(load_suite(suite).settings())


def test_the_form_keeps_a_wrong_value_and_explains_it(db):
    app = page("new_run", target="stub")
    app.text_input(key="stub/size").set_value("big")
    assert "size must be a whole number" in text(press(app, "Queue the run"))
    assert (app.text_input(key="stub/size").value, runs.pending(db)) == ("big", [])


def test_a_queued_run_is_cancelled_from_its_page(db):
    press(page("new_run", target="stub"), "Queue the run")
    (run,) = runs.pending(db)
    press(page("runs", run=run.run_id), "Cancel the run")
    assert runs.find(db, run.run_id).status == "cancelled"


def test_the_sql_page_shows_rows_or_the_error(db):
    store_run(db)
    app = press(page("sql"), "Run the query")
    assert list(app.dataframe[0].value["value"]) == [100]
    app.text_area[0].set_value("FROM nowhere")
    assert "nowhere does not exist" in press(app, "Run the query").code[0].value
