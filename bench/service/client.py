"""The one interface to everything that users can do. The commands, the pages, the API and `import inferwatch` use it.

`LocalClient` implements it on a data directory, and `HttpClient` through a service's API. `HomeClient` passes each call
to one of the two, depending on whether a service is running. This module imports no library, so that it loads quickly.
"""

import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Protocol, TypeVar

from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import DEFAULT_RUNS, BisectRequest
from bench.experiments.choose.finding import Choice
from bench.experiments.choose.request import DEFAULT_ROUNDS, ChooseRequest
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import DEFAULT_PAIRS, CompareRequest, Metrics, metric_words
from bench.history.report_request import ReportRequest
from bench.history.sql_output import as_frame
from bench.scheduling.request import RunRequest
from bench.scheduling.watcher import Watcher
from bench.service import records
from bench.service.records import ExperimentRecord, RunRecord
from bench.spec.errors import InputError, RunError
from bench.spec.needs import EACH, parse_needs
from bench.spec.quantities import DEFAULT_MARGIN
from bench.spec.settings import as_text
from storage.records import PENDING, Alert, Experiment, ImportedFile, Incident, Merged, Run, SavedSchedule
from storage.sandbox import MAX_ROWS, Answer

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    import pandas

    from bench.runner.outcome import Outcome

T = TypeVar("T")
# A name or an address; several of those, or of KEY=VALUE; or settings.
Variant = str | Sequence[str] | Mapping[str, Any]

POLL_SECONDS = 0.5
RESTART_SECONDS = 60.0  # for which a caller that waits outlasts a service that is away
PAGE = 100


class ServiceGone(RunError):
    """The service has stopped, or another one has its port."""


class ExperimentRequest(Protocol):
    """A dataclass that bench/experiments/kinds.py lists."""

    kind: ClassVar[str]


class Client(ABC):
    """Everything that the API can do. Settings are keyword arguments. Ctrl-C cancels the run or the experiment
    that a call is waiting for.
    """

    # Running and waiting

    def run(
        self,
        target: str,
        /,
        *,
        labels: Mapping[str, str] | None = None,
        commit: str | None = None,
        branch: str | None = None,
        worker: str | None = None,
        needs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> RunRecord:
        """Runs a suite or a benchmark, and waits. It needs no service. A failed run is returned too, so check its
        `status`. For a benchmark with a `matrix`, run each cell by its name.
        """
        request = self._single_request(target, settings, labels, commit, branch, worker, needs)
        return list(self.execute(request, Watcher()))[-1]

    def submit(
        self,
        target: str,
        /,
        *,
        labels: Mapping[str, str] | None = None,
        commit: str | None = None,
        branch: str | None = None,
        worker: str | None = None,
        needs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> str:
        """Queues a run, and returns its id. It needs a running service."""
        return self.enqueue(self._single_request(target, settings, labels, commit, branch, worker, needs))[0]

    def wait(self, run_id: str) -> RunRecord:
        """Waits for a submitted run to end. If the run is lost and tried again, this returns the last attempt."""
        return self._wait(run_id, Watcher())

    def compare(
        self,
        target: str,
        /,
        *,
        baseline: Variant = (),
        candidate: Variant = (),
        margin: str = DEFAULT_MARGIN,
        metrics: Metrics = (),
        gate: bool = False,
        max_pairs: int = DEFAULT_PAIRS,
        max_time: str | None = None,
        worker: str | None = None,
        needs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Comparison:
        """Runs two variants in turns until there is a verdict. A variant is a name, an address, a dict of settings, or
        a list of the command's words. `metrics=["ttft_ms=10%"]` is `--metric`. With `gate=True` it also stops at "no
        worse", as `check` does.
        """
        arms = _words(baseline), _words(candidate)
        request = CompareRequest(target, *arms, _plain(settings), margin, max_pairs, max_time, gate, worker)
        request = replace(request, needs=_plain(needs or {}), metrics=metric_words(metrics))
        return self.execute_comparison(request, Watcher())

    def choose(
        self,
        /,
        *benchmarks: str,
        options: str | Sequence[Variant] = (),
        margin: str = DEFAULT_MARGIN,
        metrics: Metrics = (),
        max_rounds: int = DEFAULT_ROUNDS,
        max_time: str | None = None,
        worker: str | None = None,
        needs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Choice:
        """Runs every option on every benchmark, in turns. An option is a variant, or the text of an `--option`. A
        setting goes to each benchmark that has it. `report(ReportRequest(choice=found.experiment_id))` gives the page.
        """
        given = [options] if isinstance(options, str) else options
        words = [each if isinstance(each, str) else _words(each) for each in given]
        request = ChooseRequest(
            [*benchmarks], words, _plain(settings), margin, metric_words(metrics), max_rounds, max_time
        )
        return self.execute_choice(replace(request, worker=worker, needs=_plain(needs or {})), Watcher())

    def bisect(
        self,
        target: str,
        /,
        *,
        good: str | None = None,
        bad: str | None = None,
        revisions: Sequence[str] = (),
        metric: str | None = None,
        max_runs: int = DEFAULT_RUNS,
        worker: str | None = None,
        needs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Bisection:
        """Finds the commit behind an alert, or the one that made a benchmark worse between `good` and `bad`."""
        listed = revisions.split(",") if isinstance(revisions, str) else list(revisions)
        request = BisectRequest(target, good, bad, listed, metric, _plain(settings), max_runs, worker)
        return self.execute_bisection(replace(request, needs=_plain(needs or {})), Watcher())

    def sql(self, query: str) -> "pandas.DataFrame":
        """Runs a read-only query of the history. Times are in UTC. Too many rows is an error, never a cut frame."""
        if (answer := self.query(query)).cut:
            raise InputError(f"the answer has over {MAX_ROWS:,} rows. Filter or aggregate, or use `inferwatch export`.")
        return as_frame(answer)

    def execute(self, request: RunRequest, watcher: Watcher) -> Iterator[RunRecord]:
        """Gives each of the request's runs when it has ended."""
        run_ids = self.enqueue(request)
        for run_id in run_ids:
            watcher.say(f"Queued as {run_id}: {self.address}/runs?run={run_id}")
        for place, run_id in enumerate(run_ids):
            with _on_interrupt(self.cancel, run_ids[place:]):
                record = self._wait(run_id, watcher, run_ids[place + 1 :])
            yield record

    def execute_comparison(self, request: CompareRequest, watcher: Watcher) -> Comparison:
        if (ended := self.execute_experiment(request, watcher)).finding is None:  # the variants cannot be compared
            raise InputError(ended.error)
        return Comparison.from_json(ended.finding)

    def execute_choice(self, request: ChooseRequest, watcher: Watcher) -> Choice:
        if (ended := self.execute_experiment(request, watcher)).finding is None:
            raise RunError(ended.error)
        return Choice.from_json(ended.finding)

    def execute_bisection(self, request: BisectRequest, watcher: Watcher) -> Bisection:
        if (ended := self.execute_experiment(request, watcher)).finding is None:
            raise InputError(ended.error)
        return Bisection.from_json(ended.finding)

    def execute_experiment(self, request: ExperimentRequest, watcher: Watcher) -> ExperimentRecord:
        """Starts the experiment, and waits for its end."""
        experiment_id = self.start_experiment(request).experiment_id
        watcher.say(f"Queued as the experiment {experiment_id}")

        def look() -> ExperimentRecord | None:
            found = (self.cancel_experiment if watcher.cancel.is_set() else self.get_experiment)(experiment_id)
            if found.progress:
                watcher.say(found.progress)
            return None if found.status in PENDING else found

        with _on_interrupt(self.cancel_experiment, [experiment_id]):
            return self._poll(look, watcher, f"The experiment {experiment_id}")

    def _wait(self, run_id: str, watcher: Watcher, others: Sequence[str] = ()) -> RunRecord:
        """`others` are cancelled together with it."""

        def look() -> RunRecord | None:
            nonlocal run_id
            for each in (*others, run_id) if watcher.cancel.is_set() else ():
                self.cancel(each)
            if (run := self.get_run(run_id)).retried_as:
                watcher.say(str(run.error))
                run_id = run.retried_as
            elif run.progress:
                watcher.say(run.progress.message)
            return None if run.retried_as or run.status in PENDING else replace(run, progress=None)

        return self._poll(look, watcher, f"Run {run_id}")

    def _poll(self, look: Callable[[], T | None], watcher: Watcher, subject: str) -> T:
        """Until `look` gives something, also through a restart of the service."""
        answered_at = time.monotonic()
        while True:
            try:
                if found := look():
                    return found
                answered_at = time.monotonic()
            except ServiceGone as error:
                if watcher.cancel.is_set() or time.monotonic() - answered_at > RESTART_SECONDS:
                    advice = "start the service again to see what became of it"
                    raise RunError(f"{error} {subject} is stored; {advice}.") from None
                watcher.say("The service does not answer. Waiting for it to come back.")
            time.sleep(POLL_SECONDS)

    def _single_request(
        self,
        target: str,
        settings: Mapping[str, Any],
        labels: Mapping[str, str] | None,
        commit: str | None,
        branch: str | None,
        worker: str | None,
        needs: Mapping[str, Any] | None,
    ) -> RunRequest:
        request = self.request_for(target, _plain(settings))
        if (wanted := request.needs | parse_needs(_plain(needs or {}))).get("hardware") == EACH:
            raise InputError(f"hardware={EACH} makes several runs. Name one kind, as in needs={{'hardware': …}}.")
        return replace(request, labels=dict(labels or {}), commit=commit, branch=branch, worker=worker, needs=wanted)

    # What each implementation provides

    @property
    @abstractmethod
    def address(self) -> str:
        """The service's URL, or the data directory's path."""

    @property
    @abstractmethod
    def zone(self) -> "ZoneInfo":
        """In which days and times without a zone are read: the config's, or this machine's for a remote service."""

    @abstractmethod
    def check_health(self) -> None:
        """Raises RunError unless the service is well, or a worker of the data directory is connected."""

    @abstractmethod
    def status(self) -> records.ServiceStatus:
        """The service's version, its pending runs and any problems."""

    @abstractmethod
    def benchmarks(self) -> records.Catalogue:
        """The suites and the benchmarks that can be run by name."""

    @abstractmethod
    def workers(self) -> list[records.WorkerInfo]:
        """The workers, including those that are away."""

    @abstractmethod
    def forget_worker(self, name: str) -> None:
        """Forgets a worker that is away, so that no run is queued for its hardware."""

    @abstractmethod
    def pause(self, benchmark: str, paused: bool = True) -> None:
        """Pauses or resumes a benchmark's schedule."""

    @abstractmethod
    def saved_schedules(self) -> list[SavedSchedule]:
        """The schedules that are saved in the database. `benchmarks` also lists the config's."""

    @abstractmethod
    def save_schedule(self, schedule: SavedSchedule) -> SavedSchedule:
        """Saves a schedule, or replaces the saved one of that name. It may name only what the dashboard may."""

    @abstractmethod
    def remove_schedule(self, name: str) -> None:
        """Removes a saved schedule. Its runs stay."""

    @abstractmethod
    def request_for(self, target: str, settings: Mapping[str, Any]) -> RunRequest:
        """The request for a suite or a benchmark, with the settings on top of its own."""

    @abstractmethod
    def enqueue(self, request: RunRequest) -> list[str]:
        """Returns one run id, or several if the request asks for each kind of hardware."""

    @abstractmethod
    def get_run(self, run_id: str) -> RunRecord:
        """One run, with its results."""

    @abstractmethod
    def runs(
        self,
        *,
        benchmark: str = "",
        suite: str = "",
        status: str = "",
        search: str = "",
        limit: int = PAGE,
        offset: int = 0,
    ) -> list[records.RunSummary]:
        """Lists runs, newest first. `search` finds words in a run's names, settings, labels, commit or error."""

    @abstractmethod
    def log(self, run_id: str) -> str:
        """The end of the run's log."""

    @abstractmethod
    def cancel(self, run_id: str) -> RunRecord:
        """Stops the run, or takes it off the queue."""

    @abstractmethod
    def exclude(self, run_id: str, reason: str | None) -> RunRecord:
        """Takes the run off the trends. With `reason=None`, it counts again."""

    @abstractmethod
    def store_run(self, run: Run, outcome: "Outcome") -> RunRecord:
        """Stores a run that a command has executed by itself."""

    @abstractmethod
    def series(self, series_id: str) -> records.SeriesRecord:
        """One metric's history. Each result of a run has its `series_id`."""

    @abstractmethod
    def start_experiment(self, request: ExperimentRequest) -> ExperimentRecord:
        """Queues a `CompareRequest`, `ChooseRequest`, `BisectRequest` or `ConfirmRequest`, without waiting for it."""

    @abstractmethod
    def get_experiment(self, experiment_id: str) -> ExperimentRecord:
        """One experiment, with its progress or its finding."""

    @abstractmethod
    def experiments(self, *, limit: int = PAGE, offset: int = 0) -> list[ExperimentRecord]:
        """Lists experiments, newest first."""

    @abstractmethod
    def cancel_experiment(self, experiment_id: str) -> ExperimentRecord:
        """Ends the experiment, and cancels its run."""

    @abstractmethod
    def store_experiment(self, experiment: Experiment) -> ExperimentRecord:
        """Stores an experiment that a command executes by itself."""

    @abstractmethod
    def compare_runs(self, *run_ids: str, margin: str = DEFAULT_MARGIN, metrics: Metrics = ()) -> Comparison:
        """Judges the second of two stored runs against the first, or one run against main's history."""

    @abstractmethod
    def alerts(self) -> list[Alert]:
        """The open alerts."""

    @abstractmethod
    def incidents(self) -> list[Incident]:
        """The open incidents, the most pressing first."""

    @abstractmethod
    def get_incident(self, incident_id: str) -> Incident:
        """One incident with its history, by its id or that of one of its alerts."""

    @abstractmethod
    def decide(self, incident_id: str, action: str, note: str = "", *, revision: int | None = None) -> Incident:
        """Records a decision about an incident: `action` is acknowledge, accept, noise, reopen or note. Raises
        `Conflict` if `revision` is given and is not the latest.
        """

    @abstractmethod
    def triage(self, alert_id: str, action: str, note: str = "", *, revision: int | None = None) -> Alert:
        """As `decide`, for the incident of an alert. Returns the alert."""

    @abstractmethod
    def query(self, sql: str) -> Answer:
        """As `sql`, without pandas. It gives `columns`, `types`, `rows` as JSON values, and `cut`."""

    @abstractmethod
    def report(self, request: ReportRequest) -> str:
        """An HTML report, as text."""

    @abstractmethod
    def imports(self) -> records.Imports:
        """The imports so far."""

    def upload(self, path: str | os.PathLike[str]) -> str:
        """Uploads an input file to the service. Returns the value to give for a setting such as `prompts`."""
        try:
            source = Path(path).expanduser().open("rb")
        except OSError as error:
            raise InputError(f"{path}: the file cannot be read ({error.strerror}).") from None
        with source:
            return self.add_upload(Path(path).name, source)

    @abstractmethod
    def add_upload(self, name: str, source: BinaryIO) -> str: ...

    @abstractmethod
    def add_import(self, parcel: Path, file: ImportedFile) -> Merged:
        """`parcel` has the file's content, in the form of a Parquet export."""

    @abstractmethod
    def remove_import(self, import_id: str, *, dry_run: bool = False) -> records.ImportRecord:
        """Removes all that an import added."""

    @abstractmethod
    def judge_imported(self) -> int:
        """Looks for changes in imported workloads, for a moment. Returns how many are left."""

    @abstractmethod
    def backup(self, target: Path) -> None:
        """Writes a consistent copy of the database."""

    @abstractmethod
    def prune(self, keep_days: int, *, dry_run: bool = False) -> records.Pruned:
        """Removes the samples, details and logs of older runs."""


@contextmanager
def _on_interrupt(cancel: Callable[[str], object], ids: Sequence[str]) -> Iterator[None]:
    """Ctrl-C in a script or a notebook also cancels what it was waiting for."""
    try:
        yield
    except KeyboardInterrupt:
        with suppress(RunError):
            for each in ids:
                cancel(each)
        raise


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON values, so that paths, ranges and numpy's numbers mean the same to both implementations."""

    def convert(value: Any) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, range) or hasattr(value, "tolist"):
            return list(value) if isinstance(value, range) else value.tolist()
        raise InputError(f"a setting is text, a number, true or false, or a list of those; got {value!r:.80}.")

    return dict(json.loads(json.dumps(dict(values), default=convert)))


def _words(variant: Variant) -> list[str]:
    if not isinstance(variant, Mapping):
        return [variant] if isinstance(variant, str) else list(variant)
    return [f"{key}={json.dumps(v) if isinstance(v, dict) else as_text(v)}" for key, v in _plain(variant).items()]
