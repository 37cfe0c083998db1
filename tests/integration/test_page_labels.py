"""Pages and reports name settings, metrics and options as the forms do."""

from dataclasses import asdict

import pytest

from bench.experiments.bisect.finding import Bisection
from bench.experiments.choose.finding import Choice
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.historical import MEASURE_NOW
from bench.history.report_request import ReportRequest
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from dashboard.formatting import messages
from dashboard.report import render
from storage.queries import experiments
from storage.records import Experiment, now
from tests.support.helpers import NO_CONFIG, planned, record_and_judge, store_run
from tests.support.pages import page, text

ADVICE, SHOWN = "Raise --max-rounds, or lower n_draft.", "Raise Most rounds, or lower Draft length."


def test_a_failed_runs_error_has_labels_wherever_it_shows(service):
    run = planned(RunRequest("speculative"), NO_CONFIG, "cli")
    record_and_judge(service.db, run, Outcome("failed", "Lower n_draft."), NO_CONFIG)
    shown = page("runs", run=run.run_id), page("runs"), page("overview")
    assert ["Lower Draft length." in text(each) for each in shown] == [True] * 3


@pytest.mark.parametrize("kind", ["comparison", "bisection", "choice"])
def test_an_experiments_warning_has_labels(service, kind):
    finding = {
        "comparison": Comparison("stub", "a", "b", 0.05, warnings=[ADVICE], run_ids=[store_run(service.db).run_id]),
        "bisection": Bisection("stub", "a", "b", "id", "not reproduced", warnings=[ADVICE]),
        "choice": Choice(["stub"], 0.05, [], warnings=[ADVICE]),
    }[kind]
    stored = Experiment("id", kind, "stub", "cli", now(), {}, status="succeeded", finding=asdict(finding))
    experiments.save(service.db, stored)
    assert SHOWN in text(page("experiments", experiment="id"))
    assert kind != "choice" or SHOWN in render(service.db, NO_CONFIG, ReportRequest(choice="id"))


@pytest.mark.parametrize("message", [MEASURE_NOW, "n_draft=4 failed (“--max-time is unknown”)."])
def test_a_command_a_variant_and_a_quotation_stay_as_they_are(message):
    assert messages.of_experiment(message) == message
