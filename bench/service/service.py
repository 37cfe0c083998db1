"""The one object that pages, routes and commands call while the service runs."""

import secrets
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from filelock import Timeout

from bench.service.config import Benchmark, Config
from bench.service.dispatcher import Dispatcher
from bench.service.gpus import find_gpus
from bench.service.home import Home
from bench.service.outcome import Outcome
from bench.service.recording import record, report
from bench.service.requests import RunRequest, new_run, prepare
from bench.service.scheduler import Scheduler
from bench.service.slots import Slots
from bench.spec.errors import InputError
from bench.spec.events import Progress
from storage import runs
from storage.database import Database
from storage.records import Trigger
from storage.sandbox import MAX_ROWS, Answer, run_query

LOG_TAIL_BYTES = 64 << 10


class Service:
    """Owns the data directory from its creation to `close`, and works from `start`."""

    def __init__(self, home: Home, config: Config, *, starters: bool = True) -> None:
        self.home, self.config = home, config
        self.token = secrets.token_urlsafe(32)
        self._starters = list(config.starters.values()) if starters and not config.declared else []
        with ExitStack() as resources:
            try:
                resources.enter_context(home.service_lock().acquire(blocking=False))
            except Timeout:
                where = f" at {announced[0]}" if (announced := home.announced()) else ""
                raise InputError(f"a service{where} is serving {home.path} already. Use it, or pass --home.") from None
            home.withdraw()  # what a killed service left
            resources.enter_context(home.database_lock())
            self.db = Database(home.path)
            resources.callback(self.db.close)
            self._dispatcher = Dispatcher(self.db, home, Slots(find_gpus(config.gpus), config.servers))
            self.scheduler = Scheduler(self.db, [*config.declared.values(), *self._starters], self._submit_scheduled)
            for stop in (self._dispatcher.stop, self.scheduler.stop, home.withdraw):
                resources.callback(stop)
            self._resources = resources.pop_all()

    def start(self) -> None:
        self._dispatcher.start()
        for starter in self._starters:
            if runs.statuses(self.db, starter.name) <= {"failed", "lost"}:
                self.submit(RunRequest(benchmark=starter.name), "starter")
        self.scheduler.start()

    def close(self) -> None:
        self._resources.close()

    def submit(self, request: RunRequest, trigger: Trigger) -> str:
        run, job = prepare(request, self.config, trigger)
        if not job.settings["keep_text"]:  # the queue is in the database, so the file is read again at the start
            job = replace(job, inputs={})
        runs.enqueue(self.db, run, job.to_json())
        self._dispatcher.wake()
        return run.run_id

    def cancel(self, run_id: str) -> None:
        self._dispatcher.cancel(run_id)

    def progress(self, run_id: str) -> Progress | None:
        return self._dispatcher.progress.get(run_id)

    def report(self, run_id: str) -> dict[str, Any]:
        return report(self.db, run_id)

    def log_tail(self, run_id: str) -> str:
        if not runs.find(self.db, run_id) or not (path := self.home.log(run_id)).exists():
            return ""
        with path.open("rb") as file:
            skipped = file.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            return (f"(The start is in {path})\n" if skipped else "") + file.read().decode(errors="replace")

    def sql(self, query: str, max_rows: int = MAX_ROWS) -> Answer:
        return run_query(self.db.snapshot(), query, max_rows)

    def _submit_scheduled(self, benchmark: Benchmark) -> None:
        request = RunRequest(benchmark=benchmark.name)
        try:
            self.submit(request, "schedule")
        except InputError as error:  # its file has gone, say: the night must not pass in silence
            run = new_run(benchmark.name, benchmark.suite, "schedule", benchmark.settings, request)
            record(self.db, run, Outcome("failed", str(error)))
