"""From an alert to its commit, with a real repository and made-up outcomes in place of processes."""

import json
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from bench.cli.main import main
from bench.config.data_dir import Home
from bench.experiments.bisect import searches
from bench.experiments.bisect.plan import plan_bisection
from bench.experiments.bisect.request import BisectRequest
from bench.history import record
from bench.regressions import notices
from bench.runner.outcome import Outcome
from bench.scheduling import workers
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec.errors import InputError
from bench.spec.events import BUILD, DETACHED, Fact, Resolved
from dashboard import state
from dashboard.report import render
from storage.database import Database
from storage.queries import deliveries, incidents, queue
from storage.records import Check, Result, SavedSchedule, now
from storage.transfer.exporting import export
from tests.support.helpers import client_of, configured, planned, record_and_judge
from tests.support.pages import page, press, text
from tests.support.repositories import commit, git, new_repository
from tests.support.result_files import take

CONFIG = """
notify = ["json://127.0.0.1:9/never-called"]
[environments.e]
checkout = "CODE"
build = "true"
variables = { PYTHONPATH = "{checkout}" }
[benchmarks.b]
suite = "stub"
settings = { environment = "e" }
"""
LAST, QUIET_NIGHTS = 6, 6


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = new_repository(tmp_path_factory.mktemp("bisected") / "code")
    git(folder, "remote", "add", "origin", "https://git.example/team/code.git")
    return folder, [commit(folder, f"Change {number}") for number in range(LAST + 1)]


@dataclass
class Lab:
    """A service whose queue the test works through. Commits are known by their numbers."""

    home: Home
    folder: Path
    hashes: list[str]
    service: Service | None = None
    slow_from: int = LAST + 1
    failing_from: int = LAST + 1
    machine: float = 1.0  # its speed
    nights: int = 0
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def configure(self, first="", config=CONFIG):
        self.config = configured(self.home, first + config.replace("CODE", str(self.folder)))

    def serve(self):
        self.service = Service(self.home, self.config, starters=False)
        self.db, self.client = self.service.db, client_of(self.service)
        state.bind(self.service)

    def stop(self):
        self.service.close()

    def outcome(self, revision, started_at, *, hours=0.0):
        number = self.hashes.index(revision)
        speed = (80 if number >= self.slow_from else 100) * self.machine * self.rng.normal(1, 0.003)
        events = [
            Resolved("Stub CPU"),
            *(Fact(*each) for each in {"commit": revision, "checkout_branch": DETACHED, BUILD: "true"}.items()),
            Result("speed", speed, speed * 0.997, speed * 1.003, n=7),
            Check("exact", number < self.failing_from, "The outputs must be exact."),
        ]
        return Outcome("succeeded", None, started_at - timedelta(hours=hours), started_at, "w", events)

    def night(self, *numbers):
        """Stores a scheduled run of each commit. They are far enough apart to be independent."""
        for number in numbers:
            self.nights += 1
            moment = now() - timedelta(hours=44 - 4 * self.nights)
            run = replace(planned(RunRequest(benchmark="b"), self.config, "schedule"), queued_at=moment)
            record_and_judge(self.db, run, self.outcome(self.hashes[number], moment), self.config)
        return run

    def work(self, most=100, *, hours=0.0):
        """Makes the experiments' runs until none is queued. Returns how many."""
        for made in range(most):
            self.service.experiments.advance(now(), waiting_too=not made)
            if not (pending := [each for each in queue.pending(self.db) if each.purpose == "experiment"]):
                return made
            record_and_judge(self.db, pending[0], self.outcome(pending[0].commit, now(), hours=hours), self.config)
        return most

    def start_next(self):
        self.service.experiments.start_bisection(now())

    def new_notices(self):
        before = deliveries.created_since(self.db, now() - timedelta(days=1))
        notices.queue_news(self.db, self.config.notify, now())
        return [each for each in deliveries.created_since(self.db, now() - timedelta(days=1)) if each not in before]

    def bisect(self, **options):
        self.client.start_experiment(BisectRequest(self.incident.incident_id, **options))
        self.work()

    @property
    def incident(self):
        (found,) = self.client.incidents()
        return found

    @property
    def experiments(self):
        return [(each.kind, each.verdict or each.status) for each in reversed(self.client.experiments())]


@pytest.fixture(autouse=True)
def single_runs(monkeypatch):
    """These outcomes never vary, so one run of a commit will do."""
    monkeypatch.setattr(searches, "BAD_RUNS", 1)
    monkeypatch.setattr(searches, "GOOD_RUNS", 1)


@pytest.fixture
def lab(home, code):
    lab = Lab(home, *code)
    lab.configure()
    lab.serve()
    yield lab
    lab.stop()


@pytest.fixture
def failing(lab):
    """A check fails from commit 4 on, and its alert lies between 3 and 5."""
    lab.failing_from = 4
    lab.night(3, 5)
    return lab


@pytest.fixture
def suspected(lab):
    lab.slow_from = 4
    lab.night(*[2] * QUIET_NIGHTS, LAST)
    assert lab.incident.state == "suspected"
    return lab


def test_a_failed_check_is_bisected_and_each_notice_is_sent_once(failing):
    (first,) = failing.new_notices()
    assert "2 commits came with it" in first.body
    failing.start_next()
    failing.work()
    (second,) = failing.new_notices()
    assert second.title == f"Inferwatch: {failing.hashes[4][:12]} caused the failed check in b"
    assert second.diff_url == f"https://git.example/team/code/commit/{failing.hashes[4]}"
    failing.start_next()
    assert failing.experiments == [("bisection", "found")]
    failing.bisect()
    assert failing.new_notices() == []


def test_the_commit_is_told_although_the_incident_was_acknowledged_before_any_notice(failing):
    failing.client.decide(failing.incident.incident_id, "acknowledge")
    failing.bisect()
    (notice,) = failing.new_notices()
    assert failing.hashes[4] in notice.body


def test_the_commit_of_a_check_is_not_said_to_have_caused_a_timing(lab):
    lab.slow_from, lab.failing_from = 3, 5
    lab.night(*[2] * QUIET_NIGHTS, LAST)
    lab.db.execute("UPDATE store.alerts SET state = 'confirmed', reproduced = true WHERE kind = 'regression'")
    lab.new_notices()
    lab.bisect()
    (notice,) = lab.new_notices()
    assert notice.title.endswith(f"{lab.hashes[5][:12]} caused the failed check in b")
    assert "Speed" not in notice.body


def test_a_search_for_another_metric_is_not_about_the_alert(failing):
    request = BisectRequest(failing.incident.incident_id, metric="speed")
    assert plan_bisection(request, failing.service.experiments.context, "cli").alert_ids == []


def test_a_commit_from_before_the_alert_is_not_named_in_it(failing):
    failing.failing_from = 1
    failing.bisect(good="main~6", bad="main~5")
    assert (failing.experiments, failing.incident.culprit) == ([("bisection", "found")], None)


def test_pairs_confirm_a_suspected_change_until_its_run_is_excluded(suspected):
    suspected.start_next()
    suspected.work()
    incident = suspected.incident
    assert (incident.state, suspected.experiments) == ("confirmed", [("comparison", "worse")])
    suspected.client.exclude(incident.run_id, "It was the wrong machine.")
    assert suspected.client.get_incident(incident.incident_id).state == "dismissed"


def test_a_slow_machine_clears_the_commits_until_the_change_is_placed_at_others(lab):
    lab.night(*[0] * QUIET_NIGHTS)
    lab.machine = 0.8
    lab.night(2)
    lab.start_next()
    lab.work()
    assert lab.incident.cause.startswith("The commits are not the cause")
    assert "the machine or something outside the checkout has changed" in lab.incident.cause
    lab.service.watch(now())
    assert [each.purpose for each in queue.pending(lab.db)] == ["confirmation"]
    lab.machine, lab.slow_from = 0.4, 5
    lab.night(LAST, LAST, LAST)
    lab.start_next()
    assert (lab.incident.cause, lab.experiments[-1]) == (None, ("comparison", "running"))


def test_a_comparison_keeps_to_the_budget(suspected):
    suspected.start_next()
    assert suspected.work(hours=4.5) == 1
    assert "used up" in suspected.client.experiments()[0].error


def test_a_bisection_that_has_used_the_budget_goes_on_the_next_day_behind_other_runs(failing):
    failing.start_next()
    assert failing.work(hours=4.5) == 1
    assert "used up" in failing.client.experiments()[0].progress
    failing.service.experiments.advance(now() + timedelta(days=1), waiting_too=True)
    failing.service.queue.add_scheduled(failing.config.benchmarks["b"])
    failing.client.enqueue(RunRequest("stub"))
    assert [each.origin for each in queue.pending(failing.db)] == ["cli", "schedule", "rerun"]


def test_an_automatic_bisection_ends_with_its_alert(failing):
    failing.start_next()
    failing.client.decide(failing.incident.incident_id, "accept")
    assert (failing.work(), failing.experiments) == (1, [("bisection", "cancelled")])


def test_a_commit_that_only_an_import_names_is_never_built(lab):
    foreign = git(lab.folder, "commit-tree", "-p", "main", "-m", "A pull request", "main^{tree}")
    lab.hashes, lab.failing_from = [*lab.hashes, foreign], LAST + 1
    lab.night(2, LAST + 1)
    lab.db.execute("UPDATE store.runs SET import_id = 'an-import' WHERE commit = ?", foreign)
    lab.db.execute("UPDATE store.alerts SET run_id = (SELECT run_id FROM store.runs WHERE import_id IS NULL)")
    lab.start_next()
    assert "none of the checkout's own branches" in lab.client.experiments()[0].error
    assert queue.pending(lab.db) == []


def test_wrong_revisions_are_refused(lab):
    client = client_of(lab.service, "api")
    with pytest.raises(InputError, match="no commit"):
        client.start_experiment(BisectRequest("b", "a\0b", "main"))
    with pytest.raises(InputError, match="Swap them"):
        client.start_experiment(BisectRequest("b", revisions=["main", "main~1", "main~2"]))


def test_without_a_build_an_alert_lists_its_commits_and_nothing_starts(home, code):
    lab = Lab(home, *code, failing_from=4)
    lab.configure(config=CONFIG.replace('build = "true"', ""))
    lab.serve()
    with closing(lab.service):
        lab.night(2, LAST)
        lab.start_next()
        assert [each["subject"] for each in lab.incident.alerts[0].commits] == [f"Change {n}" for n in (6, 5, 4, 3)]
        assert lab.experiments == []


def test_the_button_starts_a_bisection_whose_commit_the_page_then_shows(failing):
    press(page("alerts", alert=failing.incident.incident_id), "Bisect")
    failing.work()
    assert f"The cause is {failing.hashes[4][:12]} Change 4" in text(page("alerts", alert=failing.incident.incident_id))


def test_an_exported_alert_keeps_its_commit(failing, tmp_path):
    failing.bisect()
    export(failing.db.snapshot(), path := tmp_path / "export", as_csv=False)
    with closing(Database(Home.open(tmp_path / "other").path)) as other:
        take(other, path)
        (arrived,) = incidents.still_open(other)
        notices.queue_news(other, failing.config.notify, now())
        assert deliveries.created_since(other, now() - timedelta(days=1)) == []
    assert (arrived.culprit, arrived.cause) == (failing.incident.culprit, failing.incident.cause)
    assert arrived.alerts[0].commits == failing.incident.alerts[0].commits


def test_secrets_in_a_subject_or_a_link_are_not_stored(home, tmp_path):
    folder = new_repository(tmp_path / "code")
    lab = Lab(home, folder, [commit(folder, each) for each in ("Begin", "Use api_key=a-password")], failing_from=1)
    link = 'commit_url = "https://me:a-password@git.example/{commit}"\nbuild ='
    lab.configure(config=CONFIG.replace("build =", link))
    lab.serve()
    with closing(lab.service):
        lab.night(0, 1)
        lab.start_next()
        lab.work()
        assert lab.incident.culprit.hash == lab.hashes[1]
        assert "a-password" not in repr((lab.new_notices(), lab.incident, lab.db.rows("FROM store.experiments")))


class Killed(BaseException):
    pass


@pytest.fixture
def command(failing, monkeypatch, capsys):
    """Gives the exit status and the output of `bisect`, without a service. It may be killed in its nth run."""
    alert_id, made = failing.incident.alerts[0].alert_id, []
    failing.stop()

    def run(*words, killed_in=None):
        def execute(spec, *_, **__):
            made.append(spec.commit)
            if len(made) == killed_in:
                raise Killed
            if spec.commit not in failing.hashes:
                return Outcome("failed", "No compiler.", now())
            return failing.outcome(spec.commit, now())

        monkeypatch.setattr(workers, "execute", execute)
        status = main(["--home", str(failing.home.path), "bisect", *(words or (alert_id, "--json"))], None, render)
        return status, capsys.readouterr().out

    return run


def test_a_killed_command_goes_on_and_names_the_commit_in_the_alert(failing, command):
    with pytest.raises(Killed):
        command(killed_in=3)
    status, output = command()
    found = json.loads(output)
    assert (status, found["verdict"], found["culprit"]) == (0, "found", failing.hashes[4])
    failing.serve()
    assert (failing.experiments, failing.incident.culprit.hash) == ([("bisection", "found")], failing.hashes[4])
    assert len(failing.client.experiments()[0].run_ids) == found["runs"]


def test_a_service_takes_over_from_a_killed_command(failing, command):
    with pytest.raises(Killed):
        command(killed_in=1)
    failing.serve()
    failing.client.start_experiment(BisectRequest(failing.incident.incident_id))
    assert failing.experiments == [("bisection", "running")]


def test_a_command_follows_a_check_as_it_is_stored(command, monkeypatch):
    monkeypatch.setattr(record, "held_to_accepted", lambda _db, _run, check, _results: replace(check, passed=True))
    status, output = command()
    assert (status, json.loads(output)["verdict"]) == (3, "not reproduced")


def test_wrong_ends_and_an_end_that_fails_have_their_own_exit_statuses(failing, command):
    assert command("b", "--good", "main", "--bad", "main~1") == (2, "")
    failing.hashes = failing.hashes[1:]
    status, output = command("b", "--good", "main~6", "--bad", "main")
    assert (status, output.splitlines()[:2]) == (1, ["b: stopped", "A run of the good revision failed: No compiler."])


def test_a_saved_schedules_change_is_confirmed_and_bisected(lab):
    lab.stop()
    lab.configure(config=CONFIG.partition("[benchmarks.b]")[0])
    lab.serve()
    client_of(lab.service, "api").save_schedule(SavedSchedule("b", "stub", "@daily", {"environment": "e"}))
    lab.config, lab.slow_from = lab.service.config, 4
    lab.night(*[2] * QUIET_NIGHTS, LAST)
    for _ in range(2):
        lab.start_next()
        lab.work()
    assert (lab.incident.state, lab.incident.culprit.hash) == ("confirmed", lab.hashes[4])
