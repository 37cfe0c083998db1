"""What a strategy, and the function that plans its experiment, may read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from bench.config.load import Config
from bench.history import clock
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve, resources_of
from bench.scheduling.unmasking import unmasked
from bench.spec.errors import InputError, RunError
from storage.database import Database
from storage.masking.masker import Masker
from storage.queries import alerts, experiments, history, incidents, runs, schedules
from storage.records import Alert, Experiment, Incident, Origin, Run, Series


@dataclass(frozen=True)
class Context:
    config: Callable[[], Config]
    masker: Masker
    _service_db: Database | None = None  # a command beside a service with another config cannot open it

    @classmethod
    def of_service(cls, db: Database, config: Callable[[], Config]) -> "Context":
        return cls(config, db.masker, db)

    @property
    def _db(self) -> Database:
        if not self._service_db:
            raise RunError("This experiment reads the history, which the service holds. Leave --config out.")
        return self._service_db

    def require_allowed(self, request: RunRequest, origin: Origin) -> None:
        """Raises InputError unless that caller may start the run. Its settings may be masked."""
        resolve(self.unmasked(request), self.config(), origin)

    def unmasked(self, request: RunRequest) -> RunRequest:
        return unmasked(self._db, self.config(), request)

    def takes_revisions(self, request: RunRequest) -> bool:
        """Whether a stored run's request could be measured at another commit, by today's config."""
        try:
            return resources_of(self.unmasked(request), self.config()).takes_revisions
        except (InputError, RunError):
            return False

    def incident(self, incident_or_alert_id: str) -> Incident | None:
        return incidents.find(self._db, incident_or_alert_id)

    def open_incidents(self) -> list[Incident]:
        return incidents.still_open(self._db)

    def series(self, series_id: str) -> Series | None:
        return history.find_series(self._db, series_id)

    def experiments_on(self, alerts: Sequence[Alert]) -> list[Experiment]:
        return experiments.about_alerts(self._db, [each.alert_id for each in alerts])

    def running_experiments(self) -> list[Experiment]:
        return experiments.running(self._db)

    def has_time_to_bisect(self, moment: datetime) -> bool:
        """Whether any of the day's budget for the service's own comparisons and bisections is left."""
        return experiments.unattended_hours(self._db, moment - timedelta(days=1)) < self.config().bisect.hours_per_day

    def experiments_about(self, run_id: str) -> list[Experiment]:
        return experiments.about_run(self._db, run_id)

    def run(self, run_id: str) -> Run | None:
        return runs.find(self._db, run_id)

    def has_measured(self, like: Run, commit: str) -> bool:
        return runs.has_own_run_at(self._db, str(like.workload_id), commit)

    def recent_runs(self, since: datetime, moment: datetime) -> list[Run]:
        """Oldest first, without their facts, and without those from a clock that was ahead."""
        found = runs.active_since(self._db, since)
        return [r for r in found if not (r.finished_at and clock.is_ahead(max(r.queued_at, r.finished_at), moment))]

    def alerts(self, workload_id: str) -> list[Alert]:
        return alerts.of_workload(self._db, workload_id)

    def doubted_workloads(self) -> set[str]:
        """Those with a verdict that another run could settle."""
        return alerts.doubted_workloads(self._db)

    def is_judged(self, workload_id: str) -> bool:
        return workload_id not in alerts.unjudged(self._db)

    def paused_benchmarks(self) -> set[str]:
        """A pause also outlasts its schedule, but then no longer applies."""
        scheduled = {name for name, each in self.config().benchmarks.items() if each.schedule}
        return scheduled & schedules.paused(self._db).keys()
