"""The forms that start experiments, through Streamlit's own test runner."""

from contextlib import closing
from dataclasses import replace

import pytest

from bench.service.service import Service
from dashboard import state
from dashboard.data import variants
from storage.queries import experiments, runs
from tests.support.helpers import configured, store_run
from tests.support.pages import control, page, press, text
from tests.support.repositories import commit, new_repository

CONFIG = """
[environments.e]
checkout = "../code"
build = "true"
variables = { TREE = "{checkout}" }

[benchmarks.b]
suite = "stub"
settings = { size = 2, environment = "e" }
"""


@pytest.fixture
def commits(tmp_path):
    code = new_repository(tmp_path / "code")
    return [commit(code, subject) for subject in ("One", "Two", "Three")]


@pytest.fixture
def service(home, commits):
    with closing(Service(home, configured(home, CONFIG))) as service:
        state.bind(service)
        yield service


def started(service):
    (experiment,) = experiments.newest(service.db, 5, 0)
    return experiment


def run_of_b(service, night, **fields):
    settings = {"size": 2, "environment": "e"} | fields.pop("settings", {})
    run = store_run(service.db, night, config=service.config, marks={"benchmark": "b"}, **settings)
    runs.save(service.db, replace(run, **fields))
    return run.run_id


def test_two_runs_fill_in_a_comparison_of_their_settings_and_commits(service, commits):
    old = run_of_b(service, 0, commit=commits[0], settings={"latency": 3})
    new = run_of_b(service, 1, commit=commits[2], settings={"latency": 3, "speed": 50})
    press(page("experiments", new="comparison", baseline_run=old, candidate_run=new), "Start the comparison")
    found = started(service)
    assert (found.benchmark, found.origin) == ("b", "dashboard")
    assert [(each["settings"], each["commit"]) for each in found.variants] == [
        (runs.find(service.db, old).settings, commits[0]),
        (runs.find(service.db, new).settings, commits[2]),
    ]


def test_a_run_that_lacks_a_setting_of_the_benchmark_does_not_inherit_it(service):
    found = variants.of_runs(service.db, service.config, store_run(service.db).run_id, run_of_b(service, 1))
    assert (found.target, found.baseline, sorted(found.candidate)) == ("stub", [], ["environment=e", "size=2"])


def test_commits_that_cannot_be_built_get_a_warning_and_no_variant(service):
    pair = [store_run(service.db, marks={"commit": name}).run_id for name in ("abc1234", "def5678")]
    app = page("experiments", new="comparison", baseline_run=pair[0], candidate_run=pair[1])
    assert ("The runs are of different commits" in text(app), control(app.text_area, "Candidate").value) == (True, "")


@pytest.mark.usefixtures("service")
def test_a_link_to_runs_that_are_gone_says_so():
    assert "There is no run 'x'" in text(page("experiments", new="comparison", baseline_run="x", candidate_run="y"))


def test_a_double_click_starts_one_bisection(service, commits, monkeypatch):
    monkeypatch.setattr("dashboard.components.starting.DOUBLE_CLICK_SECONDS", 600)
    for _ in range(2):
        press(page("experiments", new="bisection", target="b", good="main~2", bad="main"), "Start the bisection")
    assert [each["hash"] for each in started(service).plan["revisions"]] == commits


def test_a_choice_is_started_and_opened(service):
    link = {"benchmarks": "stub", "options": "speed=50\nspeed=60 size=3", "settings": "latency=4", "max_rounds": "3"}
    app = press(page("experiments", new="choice", **link), "Start the choice")
    found = started(service)
    assert (found.plan["options"], found.plan["max_rounds"]) == (["speed=50", "speed=60 size=3"], 3)
    assert ([each["settings"]["latency"] for each in found.variants], found.experiment_id in text(app)) == (
        [4, 4],
        True,
    )


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({}, "Baseline and Candidate are the same"),
        ({"candidate": "speed=x"}, "Candidate: speed must be a number"),
        ({"candidate": "prompts=/a.txt"}, "is not what the config declares"),
        ({"candidate": "size=3", "max_pairs": "1"}, "Most pairs must be from 2"),
        ({"target": "gone"}, "What the link is to measure is not in"),
        ({"candidate": "size=3", "settings": "size"}, "Settings: write one KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_by_its_field_and_starts_nothing(service, link, message):
    app = press(page("experiments", new="comparison", **link), "Start the comparison")
    assert (message in text(app), experiments.newest(service.db, 5, 0)) == (True, [])


def test_a_stale_form_does_not_measure_something_else(service, monkeypatch):
    monkeypatch.setattr("bench.config.reload.SETTLE_SECONDS", 0)
    app = page("experiments", new="comparison", candidate="size=3")
    service.home.config.write_text(f'[benchmarks.a]\nsuite = "stub"\n{CONFIG}')  # the form's default is the first
    service.refresh_config()
    app = press(app, "Start the comparison")
    assert ('"What to measure" has changed' in text(app), experiments.newest(service.db, 5, 0)) == (True, [])
