"""Notices through the real Apprise, to a receiver on loopback."""

from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from bench.config.data_dir import Home
from bench.regressions import notices
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec.errors import InputError
from bench.spec.prompt_text import server_words
from storage.queries import alerts, runs
from storage.records import now
from tests.support.helpers import NO_CONFIG, configured, planned, record_and_judge, store_run
from tests.support.receiver import receiving

SECRET = "s3cret-path"


@contextmanager
def notifying(home, receiver):
    """A service that is not started, whose notices go to the receiver."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOOK", f"json://127.0.0.1:{receiver.server_port}/{SECRET}")
        config = configured(home, 'notify = ["env:HOOK"]\ndashboard_url = "http://bench.example/"')
        with closing(Service(home, config)) as service:
            yield service


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def service(home, receiver):
    with notifying(home, receiver) as unstarted:
        yield unstarted


def fail(service, hours_ago, origin="schedule", error="No such model."):
    run = planned(RunRequest("stub"), NO_CONFIG, origin)
    failed_at = now() - timedelta(hours=hours_ago)
    outcome = Outcome("failed", error, finished_at=failed_at)
    record_and_judge(service.db, replace(run, queued_at=failed_at - timedelta(days=3)), outcome, NO_CONFIG)
    return run.run_id


@pytest.fixture(scope="module")
def slowdown(tmp_path_factory):
    """Thirteen nights, in which one commit makes two metrics worse. `counts` has the notices received by each night."""
    home, counts = Home.open(tmp_path_factory.mktemp("slowdown") / "home"), []
    with receiving() as receiver, notifying(home, receiver) as service:
        for night in range(13):
            speed, latency, commit = (70, 15, "c1") if night > 5 else (100, 10, "c0")
            latency = latency if night != 7 else 0  # so that it is confirmed a run later than the speed
            store_run(service.db, night, speed=speed, latency=latency, marks={"commit": commit})
            service.notify(now())
            counts.append(len(receiver.received))
        return SimpleNamespace(counts=counts, received=receiver.received, alerts=alerts.still_open(service.db))


def test_a_change_in_two_metrics_goes_out_once_when_it_is_confirmed(slowdown):
    assert [alert.state for alert in slowdown.alerts] == ["confirmed"] * 2
    assert slowdown.counts == [0] * 9 + [1] * 4


def test_the_title_of_a_notice_names_the_benchmark(slowdown):
    assert slowdown.received[0]["title"] == "Inferwatch: regression in stub"


@pytest.mark.parametrize("part", ["Speed went from 100 to 70.0", "-30.0%", "commit: c0 → c1"])
def test_a_notice_gives_the_change_with_its_cause(slowdown, part):
    assert part in slowdown.received[0]["message"]


def test_a_notice_links_to_its_alert(slowdown):
    linked = slowdown.received[0]["message"].partition("http://bench.example/alerts?alert=")[2]
    assert linked in {alert.alert_id for alert in slowdown.alerts}


def test_a_schedule_that_keeps_failing_sends_one_notice_a_day(service, receiver):
    first, _, again = (fail(service, hours) for hours in (25, 24, 1))
    for _ in range(2):
        service.notify(now())
    assert [each["message"].rpartition("run=")[2] for each in receiver.received] == [first, again]


def test_a_failed_run_that_no_schedule_started_sends_no_notice(service, receiver):
    fail(service, 0, "cli")
    service.notify(now())
    assert receiver.received == []


def test_a_mention_in_an_error_pings_nobody(service, receiver):
    fail(service, 0, error="@everyone me@example.com")
    service.notify(now())
    assert "@\u200beveryone me@example.com" in receiver.received[0]["message"]


@pytest.mark.parametrize(
    "live", ["<img src=x>", "![](a.png)", "https://a.invalid", "www.a.invalid", "<!here>", "/@all"]
)
def test_markup_in_a_notice_stays_text(service, receiver, live):
    fail(service, 0, error=live)
    service.notify(now())
    message = receiver.received[0]["message"]
    assert (live in message, live in message.replace("\u200b", "")) == (False, True)


def test_a_notice_leaves_out_the_servers_words_which_may_repeat_a_prompt(service, receiver):
    fail(service, 0, error=f"A request failed: HTTP 422{server_words('bad input: (my ”plan”)')}, 3 times.")
    service.notify(now())
    assert "A request failed: HTTP 422, 3 times." in receiver.received[0]["message"]


def test_a_retry_that_was_timed_by_a_clock_that_was_ahead_is_made_now(service, receiver):
    receiver.status = 500
    fail(service, -24 * 30)
    service.notify(now() + timedelta(days=30))
    receiver.status = 200
    service.notify(now())
    assert len(receiver.received) == 1


def test_a_failure_under_a_clock_that_was_ahead_does_not_silence_later_ones(service, receiver):
    ahead = runs.find(service.db, fail(service, -24 * 30))
    runs.save(service.db, replace(ahead, queued_at=now() - timedelta(days=9)))
    service.notify(now() + timedelta(days=30))
    later = fail(service, 0)
    service.notify(now())
    assert [each["message"].rpartition("run=")[2] for each in receiver.received] == [ahead.run_id, later]


@pytest.fixture
def refused_at(service, receiver):
    """When a notice was first tried. The receiver has refused it for half a minute since."""
    receiver.status, start = 500, now()
    fail(service, 0)
    for seconds in (0, 10, 31):
        service.notify(start + timedelta(seconds=seconds))
    return start


def test_a_failed_delivery_is_listed_with_its_error(service, refused_at):
    (failed,) = notices.undelivered(service.db, refused_at)
    assert (failed.attempts, failed.target, "500" in failed.error) == (2, "env:HOOK", True)


def test_a_failed_delivery_is_retried_until_it_arrives(service, receiver, refused_at):
    receiver.status = 200
    for minutes in (2, 60):
        service.notify(refused_at + timedelta(minutes=minutes))
    assert (len(receiver.received), notices.undelivered(service.db, refused_at)) == (1, [])


def test_no_delivery_stores_the_secret_of_its_target(service, receiver, refused_at):
    assert SECRET.encode() not in service.db.snapshot().read_bytes()
    receiver.status = 200
    service.notify(refused_at + timedelta(minutes=2))
    assert len(receiver.received) == 1
    assert SECRET.encode() not in service.db.snapshot().read_bytes()


def test_what_failed_can_be_sent_to_a_corrected_target(service, receiver, home):
    wrong = configured(home, 'notify = ["env:HOK"]').notify
    fail(service, 0)
    notices.queue_news(service.db, wrong, now())
    notices.deliver(service.db, wrong, "", now())
    notices.send_again(service.db, service.config.notify, now())
    service.notify(now())
    assert (len(receiver.received), notices.undelivered(service.db, now())) == (1, [])


@pytest.mark.parametrize("value", [f'["nosuch://{SECRET}"]', '["env:A B"]', "[1]", f'{{ a = "{SECRET}" }}'])
def test_a_wrong_target_is_refused_without_being_repeated(home, value, capfd):
    with pytest.raises(InputError, match="notify: ") as raised:
        configured(home, f"notify = {value}")
    assert SECRET not in str(raised.value) + capfd.readouterr().err
