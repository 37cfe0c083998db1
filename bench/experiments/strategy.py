"""What every kind of experiment has in common.

A strategy changes nothing, and reads only through its Context. It is asked for its next step, and is told about each
run that ends. After a restart, a new strategy is told about the stored runs, so all of its state must follow from its
plan and from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Protocol

from bench.runner.locks import Waiting
from bench.runner.spec import RunSpec
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from storage.records import Check, Detail, Experiment, Purpose, Result, Run, Sample, Status, now


@dataclass(frozen=True)
class Measure:
    """A step: make this run."""

    request: RunRequest
    message: str  # the experiment's progress while it runs
    purpose: Purpose = "experiment"
    follows: str | None = None  # the run whose worker and hardware to keep
    prepare: bool = True
    keep_server: bool = False  # the next run is to use the same start of its launched server
    finding: dict[str, Any] | None = None  # what it has found so far

    def as_run_of(self, experiment: Experiment, spec: RunSpec) -> RunSpec:
        """`spec` is the step's request, resolved."""
        spec = replace(spec, prepare=self.prepare, keep_server=self.keep_server)
        return replace(spec, purpose=self.purpose, experiment_id=experiment.experiment_id)


@dataclass(frozen=True)
class Finished:
    """The last step."""

    verdict: str | None
    finding: dict[str, Any] | None
    status: Status = "succeeded"
    error: str | None = None

    def applied_to(self, experiment: Experiment) -> Experiment:
        return replace(experiment, finished_at=now(), **vars(self))


@dataclass(frozen=True)
class Measured:
    """A run that has ended, with its secrets masked."""

    run: Run
    results: Sequence[Result] = ()
    checks: Sequence[Check] = ()
    details: Sequence[Detail] = ()  # only of a suite that compares outputs between runs
    samples: Sequence[Sample] = ()  # at least those of the percentiles that it has too few samples for


class WrongSetup(InputError):
    """The first runs show that the experiment can never have a finding."""


class Strategy(Protocol):
    def ask(self, moment: datetime) -> Measure | Waiting | Finished:
        """The next step. It is not called while one of the experiment's runs is queued or running."""

    def tell(self, measured: Measured) -> None:
        """May raise WrongSetup."""

    def deadline(self) -> datetime | None:
        """After this, the experiment ends if its next run is still waiting for a worker."""

    def give_up(self, status: Status, reason: str) -> Finished:
        """The last step of an experiment that was cancelled, or cannot go on."""
