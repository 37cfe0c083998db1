"""The New run form, through Streamlit's own test runner."""

import tomllib
from contextlib import closing

import pytest

from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec.errors import InputError, at
from bench.spec.registry import load_suite, suite_names
from bench.spec.settings import as_json
from dashboard import state
from dashboard.formatting import messages
from storage.queries import queue, runs
from tests.support.helpers import (
    NO_CONFIG,
    configured,
    planned,
    record_and_judge,
    store_run,
)
from tests.support.pages import control, drawn, page, press, source, text

pytestmark = pytest.mark.usefixtures("service")


@pytest.fixture
def db(service):
    return service.db


def test_the_form_takes_auto_for_a_load(db):
    run = planned(RunRequest("throughput", settings={"url": "localhost:1"}), NO_CONFIG, "cli")
    record_and_judge(db, run, Outcome("failed", "no server"), NO_CONFIG)
    form = page("new_run", target=f"run:{run.run_id}")
    next(each for each in form.text_input if "`rate`" in each.help).set_value("auto")
    assert 'rate=["auto",]' in "".join(drawn(form).code[0].value.split())


def test_the_form_of_every_suite_queues_its_defaults_once_on_a_double_click(db, monkeypatch):
    monkeypatch.setattr("dashboard.components.starting.DOUBLE_CLICK_SECONDS", 600)
    for suite in suite_names():
        for _ in range(2):
            press(page("new_run", target=suite), "Queue the run")
        assert runs.recent(db, 1)[0].settings == as_json(load_suite(suite).settings())
    assert len(queue.pending(db)) == len(suite_names())


def test_a_wrong_value_stays_in_its_field_with_the_error(db):
    app = page("new_run", target="retrieval")
    control(app.text_input, "List length").set_value("big")
    app = press(app, "Queue the run")
    (column,) = [each for each in app.columns if "must be a whole number" in source(each)]
    assert (column.text_input[0].value, queue.pending(db)) == ("big", [])


def test_an_error_about_several_settings_stands_beside_the_one_to_correct():
    app = drawn(control(page("new_run", target="retrieval").text_input, "List length").set_value("50"))
    assert [each.text_input[0].label for each in app.columns if "lists hold 20 URLs" in source(each)] == ["List length"]


def test_an_error_keeps_its_field_when_it_gets_a_place():
    with pytest.raises(InputError, match="settings: too few") as raised, at("settings"):
        raise InputError("too few", field="cases")
    assert raised.value.field == "cases"


def test_a_file_that_the_config_does_not_declare_is_refused_but_gets_its_toml(db, tmp_path):
    app = page("new_run", target="numerics")
    control(app.text_input, "Prompts").set_value(str(tmp_path / "prompts.txt"))
    app = press(app, "Queue the run")
    assert [each.text_input[0].label for each in app.columns if "is not what the config" in source(each)] == ["Prompts"]
    assert ("prompts.txt" in app.code[0].value, queue.pending(db)) == (True, [])


def test_settings_that_the_config_would_refuse_get_no_toml():
    assert not drawn(control(page("new_run", target="retrieval").text_input, "Corpus").set_value("docs.jsonl")).code


def test_the_form_starts_from_a_run_and_its_toml_declares_the_same_work(db, home):
    run = store_run(db, size=3, text='say "hi"')
    app = page("new_run", target=f"run:{run.run_id}", worker=state.client().workers()[0].name)
    app = drawn(control(app.text_input, "Speed").set_value("55"))
    (benchmark,) = configured(home, app.code[0].value).declared.values()
    assert tomllib.loads(app.code[0].value)["benchmarks"]["stub-1"]["schedule"] == "0 2 * * *"
    press(app, "Queue the run")
    (queued,) = queue.pending(db)
    assert queued.settings == run.settings | {"speed": 55} == as_json(load_suite("stub").parse(benchmark.settings))
    assert queued.needs == benchmark.needs == {"worker": state.client().workers()[0].name}


def test_a_run_keeps_its_name_labels_and_commit_when_it_is_changed(db):
    marks = {"benchmark": "trial", "labels": {"ticket": "PERF-42", "note": "a=b, c"}, "commit": "abc1234"}
    app = page("new_run", target=f"run:{store_run(db, marks=marks).run_id}")
    control(app.text_input, "Speed").set_value("55")
    press(app, "Queue the run")
    (queued,) = queue.pending(db)
    assert {key: getattr(queued, key) for key in marks} == marks


def test_a_run_is_named_and_labelled(db):
    app = page("new_run", target="stub", benchmark="first-try")
    control(app.text_area, "Labels").set_value("team = serving")
    press(app, "Queue the run")
    assert [(each.benchmark, each.labels) for each in queue.pending(db)] == [("first-try", {"team": "serving"})]


def test_an_empty_field_means_the_default(db):
    app = page("new_run", target=f"run:{store_run(db, size=3).run_id}")
    control(app.text_input, "Size").set_value("")
    press(app, "Queue the run")
    assert queue.pending(db)[0].settings["size"] == 1


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("n_draft must be at least 1; got 0.", "Draft length must be at least 1; got 0."),
        ("Lower k, or set against=variant.", "Lower List length, or set against to variant."),
        ("k must be a number; got 'k'. Leave it out.", "List length must be a number; got 'k'. Leave it empty."),
        ("a file's k isn't /data/k or k.txt", "A file's List length isn't /data/k or k.txt"),
    ],
)
def test_a_message_has_the_forms_labels(message, shown):
    assert messages.of_settings(message, ["n_draft", "k", "against"]) == shown


class TestWithAConfig:
    @pytest.fixture
    def service(self, home):
        config = """
            servers = { a.url = "http://127.0.0.1:1", b = { url = "http://127.0.0.1:2", max_concurrency = 16 } }
            benchmarks.load = { suite = "throughput", settings = { server = "a", output_tokens = 8 } }
            benchmarks.nightly = { suite = "stub", settings = { size = 2 } }
        """
        with closing(Service(home, configured(home, config))) as service:
            state.bind(service)
            yield service

    def test_typed_values_survive_a_change_of_server_and_not_a_new_start(self):
        app = drawn(control(page("new_run", target="load").text_input, "Output tokens").set_value("33"))
        for server in ("b", "none", "a"):
            app = drawn(control(app.selectbox, "Where the model runs").set_value(server))
            assert control(app.text_input, "Output tokens").value == "33"
            assert bool(control(app.text_input, "Model").value) == (server == "none")
        app = drawn(control(app.selectbox, "Start from").set_value("throughput"))
        assert control(app.text_input, "Output tokens").value == str(load_suite("throughput").settings().output_tokens)

    def test_a_servers_limit_stands_beside_the_concurrency(self):
        app = page("new_run", target="load", server="b", **{"set.concurrency": "64"})
        assert [each.text_input[0].label for each in app.columns if "allows 16" in source(each)] == ["Concurrency"]

    @pytest.mark.parametrize(("size", "name"), [(2, "nightly"), (1, "stub")])
    def test_an_old_run_has_its_benchmarks_name_only_with_todays_settings(self, db, size, name):
        run = store_run(db, marks={"benchmark": "nightly"}, size=size)
        press(page("new_run", target=f"run:{run.run_id}"), "Queue the run")
        press(page("runs", run=run.run_id), "Run again")
        assert [each.benchmark for each in queue.pending(db)] == [name] * 2

    def test_an_incidents_old_work_is_not_run_again_under_its_benchmarks_name(self, db):
        store_run(db, marks={"benchmark": "nightly"}, speed=5)  # which fails a check
        press(page("alerts"), "Run again")
        assert [(each.benchmark, each.settings["speed"]) for each in queue.pending(db)] == [("stub", 5)]

    def test_other_settings_cannot_take_a_benchmarks_name(self, db):
        app = press(page("new_run", target="stub", benchmark="nightly"), "Queue the run")
        assert ("nightly has other settings" in text(app), queue.pending(db)) == (True, [])
