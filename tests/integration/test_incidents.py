"""A decision holds: incidents from stored runs to notices, pages, reports and exports."""

import random
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import count

import pytest

from bench.config.data_dir import Home
from bench.history.record import record
from bench.history.report_request import ReportRequest
from bench.regressions import detect
from bench.regressions.exclusion import exclude
from bench.regressions.triage import triage
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec.errors import Conflict, InputError
from bench.spec.events import Caution, Resolved
from bench.spec.servers import Server
from dashboard.report import render
from storage.database import Database
from storage.queries import alerts, incidents
from storage.records import Result, now
from storage.transfer import imported
from storage.transfer.exporting import export
from tests.integration.test_formats import FOLDER, unpack
from tests.integration.test_notices import notifying, receiving
from tests.integration.test_report import read
from tests.support.helpers import FIRST_NIGHT, NO_CONFIG, client_of, configured, events_of, eventually, planned
from tests.support.pages import control, page, press, text, unopened
from tests.support.result_files import take

EVERYTHING = "FROM decisions ORDER BY decided_at"


def store(db, night, events, request=None, config=NO_CONFIG):
    run, moment = planned(request or RunRequest("stub"), config, "schedule"), FIRST_NIGHT + timedelta(days=night)
    return record(db, run, Outcome("succeeded", None, moment, moment, "w", events))


def nights_in(db):
    """Gives a function that stores a run for each of the next nights, at about those speeds, and then judges them."""
    numbers, rng = count(), random.Random(0)

    def nights(*speeds):
        stored = [store(db, next(numbers), [Resolved("A"), Result("speed", s + rng.gauss(0, 0.2))]) for s in speeds]
        detect.after_run(db, NO_CONFIG, stored[0].workload_id)
        return stored

    return nights


def decide(db, action, note="", **more):
    (incident,) = db.rows("SELECT incident_id FROM incidents")
    triage(db, incident["incident_id"], action, note, NO_CONFIG, **more)
    return incidents.find(db, incident["incident_id"])


def report(db, since, until):
    return read(render(db, NO_CONFIG, ReportRequest(since, until)))


@pytest.fixture
def slow(db):
    """A database with one confirmed incident, from the ninth night on."""
    nights_in(db)(*[100] * 8, *[70] * 5)
    return db


def test_a_drop_that_lasts_is_sent_although_its_first_night_was_called_noise(home):
    with receiving() as receiver, notifying(home, receiver) as service:
        (nights := nights_in(service.db))(*[100] * 8, 75)
        marked = decide(service.db, "noise")
        for _ in range(3):
            nights(75, 75)
            service.notify(now())
        (incident,) = incidents.still_open(service.db)
    assert (incident.incident_id, incident.state) == (marked.incident_id, "confirmed")
    assert [(each.action, each.origin) for each in incident.decisions] == [("noise", None), ("reopen", "detection")]
    assert ["marked as noise, but has lasted" in each["message"] for each in receiver.received] == [True]


def test_a_slow_spell_that_was_called_noise_and_ends_stays_closed(db):
    (nights := nights_in(db))(*[100] * 8, *[70] * 5)
    decide(db, "noise")
    for speed in (70, 100, 100, 100, 100):
        nights(speed)
        assert incidents.still_open(db) == []


@pytest.mark.parametrize("slow_nights", [1, 4])
def test_an_acknowledgement_outlasts_the_exclusion_of_its_runs(db, slow_nights):
    slow_runs = nights_in(db)(*[100] * 8, *[70] * slow_nights)[8:]
    decide(db, "acknowledge")
    for reason in ("A fan failed", None):
        for run in slow_runs:
            exclude(db, run.run_id, reason, NO_CONFIG)
        assert [each.state for each in incidents.still_open(db)] == ([] if reason else ["acknowledged"])


@pytest.mark.parametrize(("levels", "own", "in_all"), [((60, 78), [-22], -22), ((80, 60), [-25, -20], -40)])
def test_the_size_is_todays_everywhere(service, levels, own, in_all):
    nights_in(service.db)(*[100] * 12, *[levels[0]] * 12, *[levels[1]] * 9)
    listed = client_of(service).incidents()
    viewed = service.db.rows("SELECT change_pct, change_now_pct FROM alerts ORDER BY started_at DESC")
    assert [round(each.change_pct) for each in listed] == [round(row["change_pct"]) for row in viewed] == own
    assert round(viewed[-1]["change_now_pct"]) == in_all
    size, overview = f"{viewed[-1]['change_now_pct']:.1f}%", text(page("overview"))
    assert f"alert {size}" in overview
    for shown in (overview, text(page("alerts")), report(service.db, "2026-02-01", "2026-02-02")):
        assert re.search(rf"is now [\d.]+: {size}", shown)


def test_an_alert_remembers_the_run_that_confirmed_it(db):
    (nights := nights_in(db))(*[100] * 8)
    dates = []
    for _ in range(5):
        (run,), (alert,) = nights(70), alerts.still_open(db)
        dates.append((alert.state, alert.raised_at, run.started_at))
    for state in ("suspected", "confirmed"):
        own = [each for each in dates if each[0] == state]
        assert {raised_at for _, raised_at, _ in own} == {own[0][2]}


def test_the_view_of_incidents_agrees_with_the_records(home):
    unpack("5-in-use", home)
    with closing(Database(home.path)) as db:
        rows = db.rows("SELECT * EXCLUDE (message, triaged_at) FROM incidents")
        records = [vars(incidents.find(db, row["incident_id"])) for row in rows]
    assert len(rows) == 3
    for row, own in zip(rows, records, strict=True):
        assert row == {name: own[name] for name in row} | {"alerts": len(own["alerts"])}


@pytest.mark.parametrize("is_export", [False, True])
def test_the_decisions_of_format_5_begin_the_histories(home, tmp_path, is_export):
    if not is_export:
        unpack("5-in-use", home)
    with closing(Database(home.path)) as db:
        take(db, tmp_path / "export.parquet", (FOLDER / "format-5-export.parquet").read_bytes())
        found = [(row["action"], row["note"]) for row in db.rows(EVERYTHING)]
    assert found == [(action, f"We {action} it.") for action in ("acknowledge", "accept", "noise")]


def test_decisions_and_notes_form_a_history(slow):
    steps = [("acknowledge", "Looking"), ("note", "It is the kernel"), ("accept", ""), ("reopen", "A fix is coming")]
    incident = [decide(slow, *step) for step in steps][-1]
    assert [(each.action, each.note or "") for each in incident.decisions] == steps
    assert (incident.state, incident.revision) == ("confirmed", 4)


def test_the_same_decision_twice_is_one_entry(slow):
    assert [decide(slow, "accept", "As planned").revision for _ in range(2)] == [1, 1]


def test_a_decision_on_an_old_revision_is_refused_with_what_it_missed(slow):
    accepted = decide(slow, "accept", "As planned", revision=0)
    with pytest.raises(Conflict, match=r"meanwhile accepted on .* \(As planned\)"):
        decide(slow, "acknowledge", "Looking", revision=0)
    assert incidents.find(slow, accepted.incident_id) == accepted


@pytest.mark.parametrize("revision", [-1, 1])
def test_a_revision_that_never_was_is_refused(slow, revision):
    with pytest.raises(InputError, match="has no revision"):
        decide(slow, "accept", revision=revision)


def test_a_stale_page_is_told_of_the_newer_decision_and_keeps_the_note(service):
    nights_in(service.db)(*[100] * 8, *[70] * 5)
    stale = page("alerts")
    decide(service.db, "accept", "As planned")
    control(stale.text_input, "Note").set_value("Looking")
    shown = press(stale, "Acknowledge")
    assert re.search(r"not saved The incident was meanwhile accepted .*\(As planned\)", text(shown))
    assert (control(shown.text_input, "Note").value, incidents.still_open(service.db)) == ("Looking", [])
    assert "note: Looking" in text(press(shown, "Add the note"))


@pytest.mark.parametrize(("meanwhile", "state"), [([], "accepted"), (["acknowledge"], "acknowledged")])
def test_a_press_that_reaches_a_restarted_service_counts_unless_it_is_stale(service, meanwhile, state):
    nights_in(service.db)(*[100] * 8, *[70] * 5)
    old = page("alerts")
    control(old.button, "Accept as the new level").click()
    for action in meanwhile:
        decide(service.db, action)
    unopened("alerts")._run(old._tree.get_widget_states())
    assert service.db.rows("SELECT state FROM incidents") == [{"state": state}]


def test_two_data_directories_merge_their_histories(slow, tmp_path):
    def carry(source, target, name):
        export(source.snapshot(), tmp_path / name, as_csv=False)
        return take(target, tmp_path / name)

    with closing(Database(Home.open(tmp_path / "other").path)) as other:
        first = carry(slow, other, "first")
        decide(slow, "acknowledge", "Looking"), decide(other, "accept", "As planned"), decide(slow, "note", "Fine")
        assert (carry(slow, other, "second")["decisions"], carry(other, slow, "third")["decisions"]) == (2, 1)
        for db in (slow, other):
            assert [row["note"] for row in db.rows(EVERYTHING)] == ["Looking", "As planned", "Fine"]
            assert db.rows("SELECT state, note FROM alerts") == [{"state": "accepted", "note": "Fine"}]
        imported.remove(other, first["id"])
        assert other.rows(EVERYTHING) == []


@pytest.fixture(scope="module", params=["", "accept"])
def recovered(request, tmp_path_factory):
    """A benchmark that was slow from 11 to 20 January. It may have been accepted, long after."""
    with closing(Database(tmp_path_factory.mktemp("recovered"))) as db:
        (nights := nights_in(db))(*[100] * 10, *[70] * 10)
        if request.param:
            decide(db, request.param)
        nights(*[100] * 8)
        yield db


@pytest.mark.parametrize(("first", "last", "stood"), [(1, 10, 0), (13, 17, 1), (19, 25, 1), (22, 28, 0)])
def test_a_report_has_a_regression_if_it_stood_in_its_days(recovered, first, last, stood):
    shown = report(recovered, f"2026-01-{first:02}", f"2026-01-{last:02}")
    assert f"{stood or 'No'} incident stood" in shown
    assert bool(re.search("from Sun 11 Jan .* until it recovered on Wed 21 Jan", shown)) == stood


def test_an_accepted_regression_stands_until_the_decision(slow, monkeypatch):
    monkeypatch.setattr("bench.regressions.triage.now", lambda: FIRST_NIGHT + timedelta(days=20))
    decide(slow, "accept")
    assert "regression, accepted" in report(slow, "2026-01-15", "2026-01-16")
    assert "Regressions None" in report(slow, "2026-01-22", "2026-01-28")


@contextmanager
def server_process(port, seconds):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-m", "tests.support.mock_server", str(port), str(seconds)]) as process:
        try:
            eventually(is_up)
            yield
        finally:
            process.kill()


def test_an_accepted_slowdown_of_a_server_stays_closed_and_is_sent_once(home):
    """Only the two latencies are judged, and a busy machine disturbs no run: the delay dwarfs what it adds."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    settings = {"url": f"127.0.0.1:{port}", "concurrency": 2, "requests": 2, "prompt_tokens": 40, "output_tokens": 2}
    numbers, server = count(), Server(name="mock", url=f"http://127.0.0.1:{port}")

    def night():
        events = [each for each in events_of("throughput", server, **settings) if not isinstance(each, Caution)]
        kept = [each for each in events if not isinstance(each, Result) or each.metric in ("ttft_ms", "e2e_ms")]
        run = store(service.db, next(numbers), kept, RunRequest("throughput", settings=settings))
        detect.after_run(service.db, service.config, run.workload_id)
        service.notify(now())

    with receiving() as receiver:
        toml = f'min_change = "90%"\nnotify = ["json://127.0.0.1:{receiver.server_port}"]'
        with closing(Service(home, configured(home, toml))) as service:
            with server_process(port, 0.03):
                for _ in range(6):
                    night()
            with server_process(port, 0.3):
                eventually(lambda: night() or receiver.received)
                sent = client_of(service).incidents()[0]
                client_of(service).decide(sent.incident_id, "accept", "As planned")
                night(), night()
                eventually(lambda: night() or len(incidents.find(service.db, sent.incident_id).alerts) == 2)
            accepted = incidents.find(service.db, sent.incident_id)
            assert {(each.metric, each.state) for each in accepted.alerts} == {
                ("ttft_ms", "accepted"),
                ("e2e_ms", "accepted"),
            }
            assert (alerts.still_open(service.db), len(receiver.received)) == ([], 1)
