"""Schedules that pages and the API save: they are benchmarks, and are trusted no more than their authors."""

import io
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from bench.config.data_dir import Home
from bench.experiments.compare.request import CompareRequest
from bench.experiments.confirm.reruns import due_for_confirmation
from bench.history.retention import remove_uploads
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec.errors import InputError, NotFound
from bench.spec.job import Job
from dashboard import state
from storage.connection import FILE_NAME
from storage.queries import queue, runs, schedules
from storage.records import SavedSchedule, now
from tests.support.helpers import FIRST_NIGHT, client_of, configured, store_run
from tests.support.pages import control, drawn, page, press, text

NIGHTLY = SavedSchedule("nightly", "stub", "0 2 * * *", {"size": 2})
SERVER = '[servers.s]\nurl = "http://127.0.0.1:1"\n'


@pytest.fixture
def service(home, monkeypatch):
    monkeypatch.setattr("bench.config.reload.SETTLE_SECONDS", 0)
    with closing(Service(home, configured(home, ""), starters=False)) as service:
        state.bind(service)
        yield service


@pytest.fixture
def client(service):
    return client_of(service, "api")


def reconfigure(service, text):
    service.home.config.write_text(text)
    service.refresh_config()
    assert service.config_error is None


def next_slot(service):
    """The run that the schedules make in the coming day."""
    for moment in (now(), now() + timedelta(days=1)):
        service.scheduler.queue_due(moment)
    (run,) = runs.recent(service.db, 5)
    return run


def is_confined(service, run_id):
    return Job.from_json(queue.job(service.db, run_id)).confined


def test_a_saved_schedule_is_queued_at_its_slot(service, client):
    client.save_schedule(NIGHTLY)
    run = next_slot(service)
    assert (run.benchmark, run.origin, run.status, run.settings["size"]) == ("nightly", "schedule", "queued", 2)


def test_it_comes_back_with_a_backup(client, tmp_path):
    client.save_schedule(NIGHTLY)
    client.backup((other := Home.open(tmp_path / "other")).path / FILE_NAME)
    with closing(Service(other, configured(other, ""), starters=False)) as restored:
        assert next_slot(restored).benchmark == "nightly"


def test_it_is_overdue_like_any_schedule(service, client):
    client.save_schedule(NIGHTLY)
    service.scheduler.queue_due(now())
    service.watch(now() + timedelta(days=4))
    assert [(each.kind, each.benchmark) for each in client.alerts()] == [("stale", "nightly")]


def test_its_suspected_change_is_measured_again(service, client):
    for night in range(13):
        store_run(service.db, night, marks={"benchmark": "nightly"}, speed=50 if night == 12 else 100 + night % 3)
    context, moment = service.experiments.context, FIRST_NIGHT + timedelta(days=12, hours=6)
    assert not list(due_for_confirmation(context, moment))
    client.save_schedule(NIGHTLY)
    assert [run.benchmark for run in due_for_confirmation(context, moment)] == ["nightly"]


def test_its_hub_model_is_confined_for_every_caller(service, client):
    client.save_schedule(replace(NIGHTLY, settings={"model": "someone/model"}))
    owner = client_of(service, "cli")
    started = [next_slot(service).run_id, owner.submit("nightly"), client.submit("stub", model="someone/model")]
    owner.start_experiment(CompareRequest("nightly", candidate=["size=3"]))
    started += [run.run_id for run in queue.pending(service.db) if run.experiment_id]
    assert [is_confined(service, run_id) for run_id in started] == [True] * 4


def test_a_slot_that_comes_as_it_is_removed_is_still_confined(service, client):
    client.save_schedule(replace(NIGHTLY, settings={"model": "someone/model"}))
    benchmark = service.config.saved["nightly"]
    client.remove_schedule("nightly")
    service.queue.add_scheduled(benchmark)
    assert is_confined(service, queue.pending(service.db)[0].run_id)


def test_a_file_that_leaves_the_config_is_refused_for_every_caller(service, client, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Hello\n")
    reconfigure(service, f'[benchmarks.b]\nsuite = "stub"\nsettings.prompts = "{prompts}"')
    client.save_schedule(replace(NIGHTLY, settings={"prompts": str(prompts)}))
    reconfigure(service, "")
    assert "is not what the config declares" in next_slot(service).error
    for origin, target in (("api", "stub"), ("api", "nightly"), ("cli", "nightly"), ("rerun", "nightly")):
        with pytest.raises(InputError, match="is not what the config declares"):
            service.queue.submit(RunRequest("stub", target, {"prompts": str(prompts)}), origin)


def test_the_owner_may_put_a_file_on_top_for_one_run(service, client, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Hello\n")
    client.save_schedule(NIGHTLY)
    assert client.get_run(client_of(service, "cli").submit("nightly", prompts=prompts)).benchmark == "nightly"


def test_a_server_that_leaves_the_config_fails_the_run_and_shows_on_the_page(service, client):
    reconfigure(service, SERVER)
    assert client.save_schedule(replace(NIGHTLY, suite="throughput", settings={"url": "127.0.0.1:1"})).settings == {
        "url": "",
        "server": "s",
    }
    reconfigure(service, "")
    assert (next_slot(service).status, "cannot run" in text(page("schedules"))) == ("failed", True)
    assert "the config declares no servers" in text(page("new_run", target="nightly")).lower()


def test_the_config_wins_a_name_for_as_long_as_it_has_it(service, client):
    client.save_schedule(NIGHTLY)
    reconfigure(service, '[benchmarks.nightly]\nsuite = "stub"\nsettings.size = 7')
    assert (service.config.benchmarks["nightly"].settings, service.scheduler.schedules) == ({"size": 7}, [])
    assert "The saved schedule nightly does not run" in text(page("schedules"))
    reconfigure(service, "")
    assert next_slot(service).settings["size"] == 2


def test_its_upload_stays_until_it_is_removed(service, client):
    path = client.add_upload("prompts.txt", io.BytesIO(b"Hello\n"))
    client.save_schedule(replace(NIGHTLY, settings={"prompts": path, "keep_text": False}))
    client.cancel(next_slot(service).run_id)
    remove_uploads(service.db, service.home, service.config)
    assert len(list(service.home.uploads.glob("*/*"))) == 1
    client.remove_schedule("nightly")
    remove_uploads(service.db, service.home, service.config)
    assert not list(service.home.uploads.glob("*/*"))


def test_removing_it_takes_its_queued_run_and_its_pause_along(service, client):
    client.save_schedule(NIGHTLY)
    run = next_slot(service)
    client.pause("nightly")
    client.remove_schedule("nightly")
    assert (client.get_run(run.run_id).status, schedules.paused(service.db)) == ("cancelled", {})
    with pytest.raises(NotFound):
        client.remove_schedule("nightly")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"name": name}, "Choose another") for name in ("b", "stub", "s", "starter-numerics")),
        ({"name": "a b"}, "a name has up to 100"),
        ({"schedule": "nightly"}, "is no cron line"),
        *(({"suite": suite}, "unknown suite") for suite in ("stab", "")),
        ({"needs": {"worker": "nobody"}}, "unknown worker"),
        ({"settings": {"prompts": "/data/prompts.txt"}}, "is not what the config declares"),
        ({"settings": {"text": "https://user:hunter2hunter2@host.example"}}, "stores none"),
    ],
)
def test_a_wrong_schedule_is_refused_even_for_the_owner(service, fields, message):
    reconfigure(service, f'{SERVER}[benchmarks.b]\nsuite = "stub"')
    with pytest.raises(InputError, match=message):
        client_of(service, "cli").save_schedule(replace(NIGHTLY, **fields))
    assert schedules.saved(service.db) == []


def test_a_run_is_scheduled_from_its_page(service, client):
    run = store_run(service.db, size=3)
    app = page("runs", run=run.run_id)
    control(app.text_input, "Schedule").set_value("@weekly")
    assert "stub-1 is on its schedule" in text(press(app, "Save the schedule"))
    assert service.queue.resolve(RunRequest(benchmark="stub-1"), "api").job().settings == run.settings
    assert client.saved_schedules()[0].schedule == "0 0 * * 0"


def test_it_is_changed_in_the_form_and_removed_on_its_page(client):
    client.save_schedule(replace(NIGHTLY, schedule="5 3 * * *"))
    app = page("new_run", target="nightly")
    control(app.text_input, "Speed").set_value("55")
    press(app, "Save the schedule")
    assert client.saved_schedules() == [SavedSchedule("nightly", "stub", "5 3 * * *", {"size": 2, "speed": 55})]
    press(page("schedules"), "Remove it, and keep its runs")
    assert client.saved_schedules() == []


def test_a_new_schedule_does_not_replace_one_of_the_same_name(client):
    client.save_schedule(NIGHTLY)
    app = press(page("new_run", target="stub", benchmark="nightly"), "Save the schedule")
    assert ("is named nightly already" in text(app), client.saved_schedules()) == (True, [NIGHTLY])


def test_a_viewer_gets_no_button_and_the_configs_schedule_cannot_be_removed(service, client):
    reconfigure(service, '[benchmarks.b]\nsuite = "stub"\nschedule = "@daily"')
    client.save_schedule(NIGHTLY)
    assert [each.key for each in page("schedules").button if "Remove" in each.label] == ["remove/nightly"]
    run_id = store_run(service.db).run_id
    state.bind(service, has_login=True)
    assert [each.label for name in ("schedules", "new_run", "runs") for each in page(name, run=run_id).button] == []


def test_run_now_queues_again_right_after_a_cancel(service, client, monkeypatch):
    monkeypatch.setattr("dashboard.components.starting.DOUBLE_CLICK_SECONDS", 600)
    client.save_schedule(NIGHTLY)
    app = press(press(page("schedules"), "Run now"), "Cancel")
    assert "Last just now cancelled" in text(app)
    assert ("Now queued" in text(press(app, "Run now")), len(queue.pending(service.db))) == (True, 1)


def test_pausing_what_has_just_left_the_config_gives_a_message(service):
    reconfigure(service, '[benchmarks.b]\nsuite = "stub"\nschedule = "@daily"')
    button = control(page("schedules").button, "Pause")
    reconfigure(service, "")
    assert "Unknown schedule 'b'" in text(drawn(button.click()))


@pytest.mark.parametrize(
    ("link", "button"),
    [
        ({"target": "b"}, "Queue the run"),
        ({"target": "throughput", "server": "s"}, "Queue the run"),
        ({"target": "throughput", "server": "s"}, "Save the schedule"),
    ],
)
def test_a_stale_form_starts_nothing_in_place_of_what_has_left_the_config(service, client, link, button):
    reconfigure(service, f'{SERVER}[benchmarks.b]\nsuite = "stub"')
    app = page("new_run", **link)
    reconfigure(service, "")
    app = press(app, button)
    assert (queue.pending(service.db), client.saved_schedules()) == ([], [])
    assert "has changed since this page was drawn" in text(app)
    press(app, "Queue the run")
    assert len(queue.pending(service.db)) == 1


def test_a_stale_form_does_not_drop_an_environment_that_has_left_the_config(service):
    reconfigure(service, '[environments.e]\nvariables = { A = "1" }')
    app = drawn(control(page("new_run", target="stub").selectbox, "Environment").set_value("e"))
    reconfigure(service, "")
    assert ("declares no environments" in text(press(app, "Queue the run")), queue.pending(service.db)) == (True, [])


def test_a_stale_form_keeps_a_colleagues_change_to_another_field(client):
    client.save_schedule(NIGHTLY)
    app = drawn(control(page("new_run", target="nightly").text_input, "Speed").set_value("55"))
    client.save_schedule(replace(NIGHTLY, schedule="5 3 * * *", settings={"size": 9}))
    press(app, "Save the schedule")
    assert client.saved_schedules() == [SavedSchedule("nightly", "stub", "5 3 * * *", {"size": 9, "speed": 55})]
