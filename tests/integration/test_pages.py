"""The pages, through Streamlit's own test runner."""

import io
import random
import re
import shlex
from contextlib import closing
from dataclasses import asdict, replace
from datetime import date, datetime, timedelta
from pathlib import Path

import pyarrow.parquet
import pytest

from bench.config.data_dir import Home
from bench.experiments.choose.finding import Choice, Figure, Option
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import CompareRequest
from bench.history.sql_output import as_parquet
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.spec.registry import load_suite
from bench.spec.settings import as_json
from bench.suites.throughput.served.capacity.results import search_results
from dashboard import state, views
from dashboard.formatting import words
from dashboard.formatting.markup import side_by_side
from dashboard.views import alerts as alerts_page
from scripts.simulate_capacity import FOUR, search, settings_for
from storage.database import Database
from storage.queries import alerts, experiments, history, incidents, queue, runs
from storage.records import Detail, Experiment, now
from tests.support.helpers import (
    FIRST_NIGHT,
    NO_CONFIG,
    inferwatch,
    planned,
    record_and_judge,
    store_run,
)
from tests.support.models import write_model
from tests.support.pages import MARKUP, NAMES, charts, control, drawn, page, press, source, text, trend_plots

pytestmark = pytest.mark.usefixtures("service")
STALE = dict.fromkeys(("run", "alert", "workload", "metric", "baseline", "candidate", "target", "suite", "tab"), "gone")
STALE |= {"page": "-9e9", "from": "0001-13-45", "to": "9999-12-31", "relative": "x", "margin": "x", "price": "x"}


@pytest.fixture
def db(service):
    return service.db


def store_failure(db, error):
    run = planned(RunRequest("stub"), NO_CONFIG, "cli")
    record_and_judge(db, run, Outcome("failed", error), NO_CONFIG)
    return run


def test_every_view_is_in_the_list_of_pages():
    assert sorted(NAMES) == sorted(path.stem for path in Path(views.__file__).parent.glob("[a-z]*.py"))


@pytest.mark.parametrize("name", ["overview", "trends", "suites", "runs", "compare"])
def test_an_empty_page_says_how_to_get_results(name):
    assert "Start a run here" in text(page(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_shows_on_the_overview_and_among_the_runs(db, name):
    store_failure(db, "it broke")
    assert ("it broke" in text(page(name))) == (name in ("overview", "runs"))


@pytest.mark.parametrize("name", NAMES)
def test_a_stale_link_gets_a_warning(db, name):
    for night in range(2):
        store_run(db, night)
    assert bool(page(name, **STALE).warning) == (name in ("alerts", "trends", "suites", "runs", "compare", "new_run"))


VIEWS = {
    "throughput": ({"prompt_tokens": 4}, "Time per token against throughput", "Time to first token"),
    "speculative": ({"cases": 2, "p_min": 0}, "Speedup by category", "Every output equals the plain one"),
    "accuracy": ({"cases": 2}, "Accuracy by category", "Problems and replies"),
    "lookahead": ({"cases": 2}, "Accuracy against cost", "Problems won and lost"),
    "numerics": ({"cases": 1}, "Drift by step", "the same"),
    "fidelity": ({"cases": 2, "dtype": "int8"}, "Margin beside rounding", "first choice of the same model in float32"),
    "retrieval": ({"beam": 2}, "Overlap, query by query", "lost at the beam's edge"),
}


@pytest.mark.parametrize("keep_text", [True, False])
@pytest.mark.parametrize("suite", VIEWS)
def test_each_suite_has_its_view_its_headlines_and_its_trends(db, tiny, retriever_folder, suite, keep_text):
    own, chart, phrase = VIEWS[suite]
    own = own | ({"model": str(retriever_folder)} if suite == "retrieval" else {"model": tiny(), "output_tokens": 10})
    own |= {"draft": tiny()} if suite == "speculative" else {}
    _, run = (store_run(db, night, suite=suite, keep_text=keep_text, **own) for night in range(2))
    view = page("suites")
    assert chart in charts(view)
    assert phrase in text(view)
    assert re.match(r'<p class="finding">[^<]*\d%? to [-+]?\d', source(view))
    assert all(re.search("is better.*transformers", each["title"]["subtitle"]) for each in charts(view).values())
    if keep_text:
        metrics = [load_suite(suite).metric(result.metric) for _, result in history.results(db, run.run_id)]
        everything = text(page("runs", run=run.run_id, tab="results"))
        assert all(words.heading(metric) in everything for metric in metrics)
        assert next(each.label for each in metrics if each.headline and each.judge) in text(page("overview"))
        assert trend_plots(page("trends", workload=run.workload_id))
        assert all(page("runs", run=run.run_id, tab=tab).dataframe for tab in ("details", "samples"))


def test_a_divergence_is_marked_in_its_text(db, tiny):
    run = store_run(db, suite="speculative", model=tiny(), draft="ngram", cases=1, output_tokens=4)
    tops = {"plain_top": [["a", -0.5]], "speculative_top": [[MARKUP, -0.5]], "verdict": "unexplained", "margin": 2.0}
    runs.finish(db, run, details=[Detail("chat-1", "speculative", "divergence", tops, {"n_draft": 8})])
    assert "unexplained draft length 8, margin 2.00 nats" in text(page("suites"))


def test_a_flip_against_the_reference_has_the_tested_model_on_the_left(db, tiny):
    run = store_run(db, suite="numerics", model=tiny(), cases=1, batch_sizes=1, concurrency=1, output_tokens=2)
    data = {"step": 1, "before": "", "margin": 1.0, "single": [["exact", -0.5]], "batched": [["tested", -0.25]]}
    runs.finish(db, run, details=[Detail("chat-1/1", "reference", "flip", data, {"reference": "float32"})])
    assert re.search("This model.*Compared with.*tested -0.2500 exact -0.5000 the reference", text(page("suites")))


def test_an_imported_run_opens_with_its_figure_and_its_trend(db):
    run = store_run(db)
    runs.save(db, replace(run, origin="import", suite="imported", units={"speed": ["units/s", "higher"]}))
    view = page("runs", run=run.run_id)
    assert "Speed is 100 units/s (95% interval 97.0 to 103)." in text(view)
    assert list(trend_plots(view)) == ["speed, up to this run"]


def test_a_search_is_drawn_with_its_loads(db):
    settings = settings_for("concurrency", max_ttft_ms=100)
    found = list(search_results(settings, search(FOUR, settings, 0, random.Random(0))[1]))
    run = planned(RunRequest("throughput", settings=as_json(settings)), NO_CONFIG, "cli")
    record_and_judge(db, run, Outcome("succeeded", None, FIRST_NIGHT, FIRST_NIGHT, "w", found), NO_CONFIG)
    view = page("suites", run=run.run_id)
    assert "The capacity is 4 users" in text(view)
    assert "first token too late" in text(view)
    assert "Time to first token, p95, against throughput" in charts(view)


def test_two_texts_are_marked_from_the_word_in_which_they_part():
    assert side_by_side("a <b> cat sat", "a <b> car") == (
        'a &lt;b&gt; <mark class="first">cat</mark><mark> sat</mark>',
        'a &lt;b&gt; <mark class="first">car</mark><mark></mark>',
    )


def test_a_regression_shows_first_with_its_cause_and_at_its_run_on_the_trend(db):
    for night in range(10):
        store_run(db, night, speed=100 if night < 7 else 70, marks={"commit": "new" if night > 6 else "old"})
    for name in ("overview", "trends", "alerts"):
        assert "Speed went from 100 to 70.0" in text(page(name))
    assert re.search(
        "1 open incident.*Changed with it: commit old → new.*70.0 units/s.* suspected -30.0%", text(page("overview"))
    )


@pytest.fixture
def alert_card(db):
    """The page of two alerts that one run began."""
    for night in range(10):
        speed, latency, commit = (70, 15, MARKUP) if night > 5 else (100, 10, "abc")
        store_run(db, night, speed=speed, latency=latency, marks={"commit": commit})
    return page("alerts", alert=alerts.still_open(db)[0].alert_id)


def test_the_alerts_of_a_run_are_shown_together_with_their_cause(alert_card):
    assert "And 1 more from the same change" in text(page("overview"))
    assert f"Commit abc {MARKUP}" in text(alert_card)


@pytest.mark.parametrize("is_about_it", [True, False])
def test_a_page_with_a_form_offers_to_show_a_change_of_its_incidents(db, monkeypatch, is_about_it):
    store_run(db, speed=5)
    (incident,), watch = state.client().incidents(), alerts_page._watch

    def write_and_watch(*args, **options):
        """The test runner has no timers, so the write comes between the page's reading and its first look."""
        monkeypatch.setattr(alerts_page, "_watch", watch)
        state.client().decide(incident.incident_id, "accept", "fine") if is_about_it else state.client().submit("stub")
        watch(*args, **options)

    monkeypatch.setattr(alerts_page, "_watch", write_and_watch)
    app = page("alerts")
    assert ("Show what has changed" in [each.label for each in app.button]) == is_about_it
    assert "No alert is open" not in text(app)
    assert not is_about_it or "No alert is open" in text(press(app, "Show what has changed"))


@pytest.mark.parametrize(("hours", "is_shown"), [(0, True), (30, False)])
def test_a_success_on_other_hardware_does_not_hide_a_failure(db, hours, is_shown):
    failed = replace(planned(RunRequest("stub"), NO_CONFIG, "schedule"), needs={"hardware": "A100"})
    record_and_judge(db, failed, Outcome("failed", "no memory left"), NO_CONFIG)
    runs.save(db, replace(store_run(db), needs={"hardware": "H100"}, queued_at=now() + timedelta(hours=hours)))
    assert ("no memory left" in text(page("overview"))) == is_shown


def test_a_night_of_disturbed_runs_is_no_all_clear(db):
    runs.save(db, replace(store_run(db), started_at=now(), disturbed=True))
    app = page("overview")
    assert "The timings of 1 disturbed run are not judged" in text(app)
    assert "answer green" not in source(app)


def test_the_alerts_of_a_run_are_decided_together(db, alert_card):
    alert_card.text_input[0].set_value(MARKUP)
    assert MARKUP in text(press(alert_card, "Accept as the new level"))
    assert [(each.state, each.note) for each in incidents.closed(db, 9)[0].alerts] == [("accepted", MARKUP)] * 2
    assert "No alert is open" in text(page("alerts"))


def test_a_decision_is_taken_back(db, alert_card):
    press(press(alert_card, "Accept as the new level"), "Reopen")
    assert [each.state for each in alerts.still_open(db)] == ["confirmed"] * 2


def test_an_alerts_work_is_run_again(db, alert_card):
    press(alert_card, "Run again")
    assert [(run.settings["speed"], run.origin) for run in queue.pending(db)] == [(70, "dashboard")]


def test_faster_with_other_outputs_is_not_shown_as_better(db, tmp_path):
    first = (now() - FIRST_NIGHT).days - 9
    small = {"suite": "numerics", "cases": 1, "batch_sizes": 1, "concurrency": 1, "output_tokens": 4}
    for night in range(9):
        store_run(db, first + night, speed=100 if night < 5 else 170, model=str(tmp_path))
    assert "Better this week" in text(page("overview"))
    for seed in (0, 1):
        store_run(db, first + 4 + seed, model=write_model(tmp_path, seed=seed), **small)
    assert "Better this week" not in text(page("overview"))
    assert "It may be no gain" in text(page("overview"))
    assert '<mark class="first">' in source(page("alerts"))


def test_users_text_is_never_read_as_markup(db):
    marks = {"labels": {MARKUP: MARKUP}, "commit": MARKUP}
    run = [store_run(db, night, text=MARKUP, model=MARKUP.replace("/", ""), marks=marks) for night in range(2)][1]
    state.client().exclude(store_run(db, 3).run_id, MARKUP)
    store_failure(db, MARKUP)
    shown = [page(name) for name in NAMES] + [page("runs", run=each.run_id) for each in runs.recent(db, 9)]
    for app in (*shown, page("runs", run=run.run_id, tab="settings")):
        assert "<img src=x" not in source(app)
        assert not any("site.example" in each.value for each in (*app.markdown, *app.caption, *app.title, *app.warning))
    assert all(MARKUP in text(app) for app in shown[len(NAMES) :])


def test_the_command_on_a_runs_page_repeats_it(tmp_path):
    home = Home.open(tmp_path / "without-a-service")
    with closing(Database(home.path)) as db:
        run = store_run(db, text="a 'b' $(c)", size=3, branch="-x")
    assert inferwatch(home, *shlex.split(words.command(run))[1:]).returncode == 0
    with closing(Database(home.path)) as db:
        again = runs.recent(db, 1)[0]
    assert again.run_id != run.run_id
    assert (again.workload_id, again.settings) == (run.workload_id, run.settings)


def test_runs_are_found_by_any_of_their_words(db):
    store_run(db, marks={"labels": {"pr": "Fix-Cache"}}, size=77)
    store_run(db, 1, text="100%")
    found = {
        words: source(page("runs", find=words)).count("runs?run=") for words in ("", "fix-cache 77", "%", "size", "'")
    }
    assert found == {"": 2, "fix-cache 77": 1, "%": 1, "size": 0, "'": 0}


def test_the_last_run_is_compared_with_the_one_before(db):
    for night, speed in enumerate((100, 101, 99, 100, 102, 98, 100, 60)):
        store_run(db, night, speed=speed)
    assert re.search(r"worse.*Speed \(units/s\) 100 60.0 -40.0%.*Speed 100.0 60.0", text(page("compare")))


def test_the_compare_page_takes_a_metric_with_its_margin(db):
    for night, speed in enumerate((100, 101, 99, 100, 102, 98, 100, 90)):
        store_run(db, night, speed=speed)
    assert "the same within the margins" in text(page("compare", metrics="speed=30%"))


def test_the_baseline_follows_a_new_candidate_unless_someone_chose_it(db):
    ids = [store_run(db, night).run_id for night in range(5)]
    followed, kept = (page("compare", **chosen) for chosen in ({}, {"baseline": ids[0]}))
    baselines = [
        drawn(control(app.selectbox, "Candidate").set_value(ids[2])).selectbox[0].value for app in (followed, kept)
    ]
    assert baselines == [ids[1], ids[0]]


def test_runs_of_two_suites_are_shown_side_by_side_without_a_verdict(db, tiny):
    one = store_run(db).run_id
    other = store_run(db, 9, suite="throughput", model=tiny(), prompt_tokens=4, output_tokens=2).run_id
    assert re.search(
        "no verdict.*What differs.*Time per token", text(page("compare", baseline=one, candidate=other, all="1"))
    )


@pytest.mark.parametrize(("name", "button"), [("runs", "Cancel the run"), ("schedules", "Cancel")])
def test_a_queued_run_is_cancelled(db, name, button):
    run_id = state.client().submit("stub")
    press(page(name, run=run_id), button)
    assert runs.find(db, run_id).status == "cancelled"


@pytest.fixture
def experiment():
    return state.client().start_experiment(CompareRequest("stub", candidate=["speed=50"]))


def test_a_runs_page_names_its_experiment_with_the_progress(experiment):
    about = f"Part of the experiment {experiment.experiment_id} (comparison, 1 run) experiment running"
    assert f"{about} · {experiment.progress}" in text(page("runs", run=experiment.run_ids[0]))


def test_an_experiment_is_cancelled_on_the_page_of_its_run(db, experiment):
    app = press(page("runs", run=experiment.run_ids[0]), "Cancel the experiment")
    assert (state.client().get_experiment(experiment.experiment_id).status, queue.pending(db)) == ("cancelled", [])
    assert "experiment cancelled" in text(app)


def test_a_viewer_cannot_cancel_an_experiment(service, experiment):
    state.bind(service, has_login=True)
    assert not page("runs", run=experiment.run_ids[0]).button


@pytest.mark.parametrize(("checks", "shown"), [([], "the same within 5%"), (["too slow"], "a check failed")])
def test_a_runs_page_has_its_experiments_verdict(db, experiment, checks, shown):
    finding = asdict(Comparison("stub", "a", "b", 0.05, "same", failed_checks=checks))
    stored = experiments.find(db, experiment.experiment_id)
    experiments.save(db, replace(stored, status="succeeded", verdict="same", finding=finding))
    assert f"candidate: {shown}" in text(page("runs", run=experiment.run_ids[0]))


def test_a_choice_is_shown_as_a_sentence_a_picture_and_a_table(db):
    speed = Figure("stub", "speed", "", "Speed", "units/s", "higher", "speed", 100, 90, 110)
    options = [
        Option(MARKUP, [speed], on_frontier=True),
        Option("slow", [replace(speed, value=50)], beaten_by=[MARKUP]),
    ]
    finding = asdict(Choice(["stub"], 0.05, options, "Take the first.", axes=[0]))
    experiments.save(
        db, Experiment("id", "choice", "stub", "cli", FIRST_NIGHT, {}, status="succeeded", finding=finding)
    )
    app = page("experiments", experiment="id")
    assert all(words in text(app) for words in ("Take the first.", f"beaten by {MARKUP}", "100 90.0 to 110"))
    assert list(charts(app)) == ["Speed"]


def test_a_run_whose_experiment_is_not_stored_has_a_page(db):
    runs.save(db, run := replace(store_run(db), experiment_id="elsewhere"))
    assert "elsewhere, which is not stored here" in text(page("runs", run=run.run_id))


@pytest.mark.parametrize(
    ("facts", "shown"),
    [({"server_kind": "vllm"}, "vLLM"), ({"server_kind": "newer"}, "newer"), ({}, "OpenAI-compatible server")],
)
def test_pages_name_the_kind_of_server(db, facts, shown):
    run = store_run(db)
    runs.save(db, replace(run, settings=run.settings | {"engine": "openai"}, facts=facts))
    assert all(shown in text(app) for app in (page("overview"), page("runs"), page("runs", run=run.run_id)))
    assert shown in trend_plots(page("trends"))["Speed"].subtitle


def test_the_sql_page_shows_rows(db):
    store_run(db)
    assert list(press(page("sql"), "Run the query").dataframe[0].value["value"]) == [100]


def test_the_sql_page_lists_the_views_columns():
    assert "series_id varchar" in text(page("sql"))


def test_the_sql_page_draws_a_chart(db):
    store_run(db)
    app = page("sql", query='SELECT started_at, value AS "a.b" FROM results', show="chart")
    assert list(charts(app)) == ["a.b by started_at"]


def test_the_sql_page_shows_a_querys_error():
    (app := page("sql")).text_area[0].set_value("FROM nowhere")
    assert "nowhere does not exist" in text(press(app, "Run the query"))


def test_a_parquet_download_keeps_the_types(db):
    query = """SELECT 9007199254740993 AS n, 0.1::DOUBLE AS x, true AS b, '=1' AS s, NULL::INT AS unknown, [1] AS list,
        TIMESTAMP '2026-01-02 03:04:05.5' AS t, DATE '2026-01-02' AS d, 2::HUGEINT << 80 AS huge"""
    (row,) = pyarrow.parquet.read_table(io.BytesIO(as_parquet(state.client().query(query)))).to_pylist()
    moment = datetime(2026, 1, 2, 3, 4, 5, 500_000)  # noqa: DTZ001 - as in the views
    assert list(row.values()) == [2**53 + 1, 0.1, True, "=1", None, "[1]", moment, date(2026, 1, 2), str(2**81)]


def test_runs_that_look_alike_stay_apart(db):
    *_, second, third = [store_run(db) for _ in range(3)]
    app = page("compare", baseline=second.run_id, candidate=third.run_id)
    app = drawn(app.toggle[0].set_value(True))
    assert [each.value for each in app.selectbox] == [second.run_id, third.run_id]


def test_an_excluded_run_is_shown_only_when_it_is_asked_for(db):
    for _ in range(2):
        store_run(db)
    state.client().exclude((last := store_run(db, 1)).run_id, "a fan had failed")
    assert "a fan had failed" not in text(page("suites")) + text(page("compare"))
    assert "a fan had failed" in text(page("suites", run=last.run_id))
    assert "candidate excluded from trends" in text(page("compare", candidate=last.run_id))


def test_an_excluded_run_is_put_back(db):
    state.client().exclude(run_id := store_run(db).run_id, "a slip")
    press(page("runs", run=run_id), "Put back on the trends")
    assert runs.find(db, run_id).exclusion is None


def test_a_run_that_a_page_may_not_repeat_does_not_offer_that(db, tmp_path):
    app = page("runs", run=store_run(db, model=str(tmp_path)).run_id)
    assert [each.disabled for each in app.button if each.label in ("Run again", "Save the schedule")] == [True]


def test_a_branchs_run_is_run_again_on_its_branch_and_under_its_name(db):
    run = store_run(db, branch="feature", marks={"benchmark": "nightly"}, timeout_s=600)
    press(page("runs", run=run.run_id), "Run again")
    press(page("new_run", target=f"run:{run.run_id}"), "Queue the run")
    assert [(each.benchmark, each.branch) for each in queue.pending(db)] == [("nightly", "feature")] * 2


def test_an_ad_hoc_run_of_the_same_work_leaves_the_benchmark_on_the_overview(db):
    store_run(db, marks={"benchmark": "nightly"})
    store_run(db, 1, origin="cli")
    assert "nightly" in text(page("overview"))
