"""The long-running process: it owns a data directory, and works through its schedules and its queue."""

from contextlib import ExitStack, suppress
from datetime import datetime, timedelta

from filelock import Timeout

from bench.config.benchmarks import Benchmark
from bench.config.data_dir import Home
from bench.config.load import Config
from bench.config.reload import LiveConfig
from bench.experiments.abandoned import mark_abandoned
from bench.experiments.queued import QueuedExperiments
from bench.regressions import detect, notices, staleness
from bench.runner.gpus import READ_AGAIN_SECONDS
from bench.scheduling.dispatcher import Dispatcher
from bench.scheduling.request import RunRequest
from bench.scheduling.roster import Roster
from bench.scheduling.run_queue import RunQueue
from bench.scheduling.scheduler import Scheduler
from bench.service.api.tokens import new_token
from bench.spec.errors import InputError
from storage.database import Database
from storage.errors import WriteError
from storage.queries import runs, schedules
from storage.records import now

RELOAD_SECONDS = 2.0
WATCH_SECONDS = 10.0
QUIET_WATCH = timedelta(minutes=2)
FAILING_FOR = timedelta(minutes=1)  # after a write that failed


class Service:
    """It owns the data directory from its creation to `close`, and works from `start`. Use it through a Client."""

    def __init__(self, home: Home, config: Config, *, starters: bool = True, local_worker: bool = True) -> None:
        self.home = home
        self.url = ""  # of its pages, once they are served
        self.token = new_token()  # the owner's
        self._with_starters = starters
        self._watched = -1, now()
        with ExitStack() as resources:
            try:
                resources.enter_context(home.service_lock().acquire(blocking=False))
            except Timeout:
                where = f" at {announced.url}" if (announced := home.announced()) else ""
                raise InputError(f"a service{where} is serving {home.path} already. Use it, or pass --home.") from None
            home.withdraw()  # what a killed service left
            resources.enter_context(home.database_lock())
            self.db = Database(home.path)
            resources.callback(self.db.close)
            self._live = LiveConfig(config, self._with_saved, self._reconfigure)
            self.roster = Roster(self.db, home, config, local=local_worker)
            self._dispatcher = Dispatcher(self.db, home, lambda: self.config, self.roster)
            self.active = self._dispatcher.active
            self.queue = RunQueue(self.db, lambda: self.config, self.roster, self._dispatcher.wake)
            self.experiments = QueuedExperiments(self.db, lambda: self.config, self.queue, self.active)
            self._dispatcher.before_dispatch = lambda: self.experiments.advance(now())
            self.scheduler = Scheduler(self.db, self._benchmarks(), self.queue.add_scheduled)
            for stop in (self.roster.close, self._dispatcher.stop, self.scheduler.stop, self._live.close):
                resources.callback(stop)
            resources.callback(home.withdraw)
            self._resources = resources.pop_all()

    @property
    def config(self) -> Config:
        return self._live.config

    @property
    def config_error(self) -> str | None:
        """Why the config file is not the config in use."""
        return self._live.error

    def start(self) -> None:
        with suppress(WriteError):  # the history can still be read, and the health route says what is wrong
            for starter in self._starters().values():
                if runs.statuses(self.db, starter.name) <= {"failed", "lost"}:
                    self.queue.submit(RunRequest(benchmark=starter.name), "starter")
        self.scheduler.every(RELOAD_SECONDS, self.roster.refresh)
        self.scheduler.every(READ_AGAIN_SECONDS, self.roster.read_gpus)
        self.scheduler.every(RELOAD_SECONDS, self.refresh_config)
        self.scheduler.every(WATCH_SECONDS, self._watch_if_due)
        self.scheduler.every(WATCH_SECONDS, lambda: self.notify(now()))
        self.scheduler.start()
        self._dispatcher.start()  # last: a run that it had started would not stand in for its schedule's missed slots

    def close(self) -> None:
        self._resources.close()

    def refresh_config(self) -> None:
        self._live.refresh()

    def refresh_schedules(self) -> None:
        """After one has been saved or removed."""
        self._live.complete_again()

    def cancel(self, run_id: str) -> None:
        self.active.cancel(run_id)
        self._dispatcher.wake()  # for its experiment, if it has one

    def problems(self) -> list[str]:
        """What keeps the service from doing its work."""
        detection = detect.problem(self.db)  # first, since reading may be what fails
        failed_at, failure = self.db.failure or (None, None)
        lack = self.home.lack_of_room()
        found = [
            failure if failed_at and abs(now() - failed_at) < FAILING_FOR else None,
            lack and f"No run starts: {lack}.",
            detection,
            self.roster.error,
            *self.roster.gpu_problems(),
            None if self._dispatcher.is_alive() or not self.url else "The queue has stopped. Start the service again.",
        ]
        return list(filter(None, found))

    def watch(self, moment: datetime) -> None:
        """Does what the passing of time calls for, apart from the schedules' own slots."""
        staleness.update(self.db, {each.name: cron for each, cron in self.scheduler.active()}, moment)
        mark_abandoned(self.db, self.home)
        self.experiments.advance(moment, waiting_too=True)
        self.experiments.start_bisection(moment)
        self.experiments.start_confirmations(moment)

    def notify(self, moment: datetime) -> None:
        config = self.config
        notices.queue_news(self.db, config.notify, moment)
        notices.deliver(self.db, config.notify, config.dashboard_url or self.url, moment)

    def _watch_if_due(self) -> None:
        """While nothing is stored, less often: with hundreds of schedules it takes a noticeable part of a core."""
        writes, moment = self._watched
        if writes != self.db.writes or abs(now() - moment) >= min(QUIET_WATCH, self.config.gap / 10):
            self._watched = self.db.writes, now()
            self.watch(now())

    def _benchmarks(self) -> list[Benchmark]:
        return list((self.config.declared | self.config.saved | self._starters()).values())

    def _starters(self) -> dict[str, Benchmark]:
        return self.config.starters if self._with_starters and not self.config.declared else {}

    def _with_saved(self, config: Config) -> Config:
        return config.with_saved(schedules.saved(self.db), self.home.uploads)

    def _reconfigure(self, config: Config) -> None:
        self.roster.configure(config)
        before = {each.name for each, _ in self.scheduler.schedules}
        self.scheduler.reschedule(self._benchmarks())
        for name in before - {each.name for each, _ in self.scheduler.schedules}:
            self.queue.cancel_outdated(name)
        self._dispatcher.wake()
