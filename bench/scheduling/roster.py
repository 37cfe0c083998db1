"""The workers of a service: its own machine, those that are connected, and those that are away."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from bench.config.allowlist import require_present
from bench.config.data_dir import Home
from bench.config.load import Config
from bench.runner.locks import Waiting
from bench.runner.spec import RunSpec
from bench.scheduling import remote
from bench.scheduling.placement import Option
from bench.scheduling.workers import Lease, Worker, lease_here, own_worker
from bench.spec.errors import InputError, RunError, unknown
from storage.database import Database
from storage.queries import workers as stored
from storage.records import now

if TYPE_CHECKING:
    from bench.scheduling.remote.coordinator import Coordinator

log = logging.getLogger("inferwatch")

SAVE_EVERY = timedelta(minutes=10)  # so that after a kill, the service knows about when it last saw a worker


class Roster:
    def __init__(self, db: Database, home: Home, config: Config, *, local: bool = True) -> None:
        self._db, self._home, self._takes_runs = db, home, local
        self.on_change: Callable[[], None] = lambda: None
        self.error: str | None = None  # why workers cannot join
        self._coordinator: Coordinator | None = None
        self._credentials: bytes | None = None
        self._lock, self._closed = threading.Lock(), False
        self._seen = {data["name"]: (Worker.from_json(data), moment) for data, moment in stored.known(db)}
        self._saved = dict(self._seen)
        self._leased_at = now()
        self._reading = threading.Lock()  # so that a slow reading does not undo one under a newer config
        self._config, self._own = config, own_worker(config)
        self._log_gpu_problems()

    def configure(self, config: Config) -> None:
        self._config = config
        self.read_gpus()

    def read_gpus(self) -> None:
        """Notices a card that has failed, or is back."""
        with self._reading:
            before, self._own = self._own, own_worker(self._config)
        if self._own.gpu_problems != before.gpu_problems:
            self._log_gpu_problems()

    def gpu_problems(self) -> list[str]:
        """The GPU problems of the workers that are present."""
        present = [worker for worker in self.workers() if not worker.away_since]
        return [f"On {worker.name}: {problem}" for worker in present for problem in worker.gpu_problems]

    @property
    def is_fleet(self) -> bool:
        """Whether a run that this machine cannot take has anything to wait for."""
        return not self._takes_runs or self._home.fleet.exists()

    def workers(self) -> list[Worker]:
        away = {name: replace(worker, away_since=moment) for name, (worker, moment) in dict(self._seen).items()}
        others = away | {each.name: each for each in self._connected()} if self.is_fleet else {}
        return ([self._own] if self._takes_runs else []) + [others[name] for name in sorted(others)]

    def reserve(self, option: Option, spec: RunSpec, run_id: str) -> Lease | Waiting:
        """Raises RunError if the worker could never take the run."""
        if not isinstance(lease := self._reserve(option, spec, run_id), Waiting):
            self._leased_at = now()
        return lease

    def _reserve(self, option: Option, spec: RunSpec, run_id: str) -> Lease | Waiting:
        if not option.worker.is_local:
            if coordinator := self._coordinator:
                return coordinator.reserve(option, spec, run_id)
            return Waiting("Waiting for the service to listen for workers")
        if self.is_fleet:  # otherwise the run fails, and says what is missing
            for each in (spec, *spec.companions):
                require_present(each.settings, each.resources.environment)
        return lease_here(spec, option.gpus, self._home.cache)

    def refresh(self) -> None:
        """Follows the credentials in the data directory, and remembers who is connected."""
        with self._lock:
            if not self._closed:
                self._follow_credentials()
                self._remember(now())

    def forget(self, name: str) -> None:
        with self._lock:
            if name not in (away := [each.name for each in self.workers() if each.away_since]):
                raise unknown("absent worker", name, away) if away else InputError("no worker is away. Stop it first.")
            stored.forget(self._db, name)
            del self._seen[name]
            self._saved.pop(name, None)
        self.on_change()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop_listening()

    def _log_gpu_problems(self) -> None:
        for problem in self._own.gpu_problems if self._takes_runs else ():
            log.error("%s", problem)

    def _connected(self) -> list[Worker]:
        coordinator = self._coordinator
        return coordinator.workers() if coordinator else []

    def _stop_listening(self) -> None:
        if coordinator := self._coordinator:
            self._coordinator = None
            coordinator.close()

    def _follow_credentials(self) -> None:
        content = self._home.fleet.read_bytes() if self._home.fleet.exists() else None
        if content == self._credentials and not self.error:
            return
        self._stop_listening()
        self._credentials, before, self.error = content, self.error, None
        if content is None:
            return
        try:
            remote.require_extra()
            from bench.scheduling.remote.coordinator import Coordinator
            from bench.scheduling.remote.credentials import Credentials

            credentials, own_name = Credentials.read(self._home.fleet), self._own.name if self._takes_runs else ""
            self._coordinator = Coordinator(credentials, lambda: self._config, own_name, self._changed)
            log.info("Workers can join at %s", credentials.address)
        except (InputError, RunError) as error:
            self.error = str(error)
            if self.error != before:
                log.error("%s", error)

    def _changed(self) -> None:
        self._seen.update({each.name: (each, now()) for each in self._connected()})
        self.on_change()

    def _remember(self, moment: datetime) -> None:
        self._seen.update(connected := {each.name: (each, moment) for each in self._connected()})
        for name, (worker, seen_at) in dict(self._seen).items():
            saved, saved_at = self._saved.get(name, (None, seen_at))
            # Also as a run begins: a worker that was connected then is another machine than the one that took it.
            is_recent = name in connected and saved_at > self._leased_at
            if saved != worker or seen_at - saved_at > (SAVE_EVERY if is_recent else timedelta()):
                stored.save(self._db, name, worker.to_json(), seen_at)
                self._saved[name] = worker, seen_at
