"""The Client of a command or a script on a data directory's machine.

Each call goes to the service if one is running at that moment, and otherwise opens the database briefly. Without a
service, runs and experiments are executed in this process.

DuckDB and scipy are imported only when there is no service. Beside one, loading them would disturb its timings.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from zoneinfo import ZoneInfo

from bench.config.data_dir import Home
from bench.config.load import Config, load_config
from bench.history.sql_output import answer_query
from bench.runner.locks import RETRY_SECONDS
from bench.runner.spec import RunSpec
from bench.scheduling import foreground
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand, new_run, refuse_other_commit, resolve, with_settings
from bench.scheduling.watcher import Watcher
from bench.service.catalogue import catalogue
from bench.service.client import Client, ExperimentRequest, ServiceGone
from bench.service.ownership import find_service, service_or_lock
from bench.service.records import Catalogue, ExperimentRecord, RunRecord
from bench.spec.errors import RunError
from storage.errors import WriteError
from storage.records import PENDING
from storage.sandbox import Answer

if TYPE_CHECKING:
    from bench.service.local_client import LocalClient, Render
    from storage.database import Database

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def _forwarded(method: F) -> F:
    """The method of whichever Client has the database."""

    @wraps(method, updated=())
    def forward(self: "HomeClient", *arguments: object, **options: object) -> object:
        with self._owner(self.config) as owner:
            return getattr(owner, method.__name__)(*arguments, **options)

    return cast(F, forward)


def _from_here(request: Any) -> Any:
    """A request that has a `folder` for its relative paths gets the current one."""
    return replace(request, folder=str(Path.cwd())) if getattr(request, "folder", "") is None else request


class HomeClient(Client):
    def __init__(self, home: Home, config: Path | None, render: "Render") -> None:
        """`config` is a file to use in place of the data directory's own."""
        self.home, self._config_path, self._render = home, config, render
        self._loaded: tuple[int | None, Config] | None = None  # with the file's time

    def config(self) -> Config:
        path = self._config_path or self.home.config
        changed_at = path.stat().st_mtime_ns if path.is_file() else None  # a pipe can be read only once
        if not self._loaded or self._loaded[0] != changed_at:
            self._loaded = changed_at, load_config(path, must_exist=bool(self._config_path))
        return self._loaded[1]

    @property
    def address(self) -> str:
        return str(self.home.path)

    @property
    def zone(self) -> ZoneInfo:
        return self.config().zone

    def benchmarks(self) -> Catalogue:
        return catalogue(self._with_saved())

    def request_for(self, target: str, settings: Mapping[str, Any]) -> RunRequest:
        return with_settings(expand(target, self._config_for(target)), Path.cwd(), settings)

    def check_health(self) -> None:
        """It waits for no lock, since a container's health check calls it."""
        if announced := self.home.announced():
            from bench.service.http_client import HttpClient

            if problems := HttpClient(announced.url, announced.token, self.home.announced).status().problems:
                raise RunError(" ".join(problems))
        elif not self.home.has_joined_worker():
            raise RunError(f"Neither a service nor a connected worker is running on {self.home.path}.")

    def execute(self, request: RunRequest, watcher: Watcher) -> Iterator[RunRecord]:
        if service := find_service(self.home):
            yield from service.execute(request, watcher)
            return
        config = self._config_for(request.benchmark)
        run = new_run(spec := resolve(request, config, "cli"))
        refuse_other_commit(spec)
        spec = self._warm_started(spec) if spec.is_search else spec
        outcome = foreground.execute(spec, run.run_id, self.home, config, watcher)
        yield self._store(lambda owner: owner.store_run(run, outcome), config, watcher)

    def execute_experiment(self, request: ExperimentRequest, watcher: Watcher) -> ExperimentRecord:
        """With another config than the service's, it runs in this process too: the service lacks its variants."""
        config, request = self.config(), _from_here(request)  # a config with a mistake must stop a gate
        if (service := find_service(self.home)) and self._has_config_of_service():
            return service.execute_experiment(request, watcher)
        from bench.experiments.foreground import Foreground

        driver = Foreground(
            self.home,
            self._with_saved(),
            watcher,
            lambda run, outcome: self._store(lambda owner: owner.store_run(run, outcome), config, watcher).checks,
            lambda state: self._store(lambda owner: owner.store_experiment(state), config, watcher),
            self._database,
        )
        return self.get_experiment(driver.run(request))

    def start_experiment(self, request: ExperimentRequest) -> ExperimentRecord:
        with self._owner(self.config) as owner:
            return owner.start_experiment(_from_here(request))

    def wait(self, run_id: str) -> RunRecord:
        if service := find_service(self.home):
            return service.wait(run_id)
        if (run := self.get_run(run_id)).status in PENDING:
            raise RunError(f"Run {run_id} is in the queue, and no service is running. Start one.")
        return self.wait(run.retried_as) if run.retried_as else run

    def query(self, sql: str) -> Answer:
        with service_or_lock(self.home) as service:
            if service:
                return service.query(sql)
            with self._opened(self.config) as local:
                snapshot = local.snapshot()
        return answer_query(snapshot, sql)  # with the database closed again, however long it takes

    status = _forwarded(Client.status)
    workers = _forwarded(Client.workers)
    forget_worker = _forwarded(Client.forget_worker)
    pause = _forwarded(Client.pause)
    saved_schedules = _forwarded(Client.saved_schedules)
    save_schedule = _forwarded(Client.save_schedule)
    remove_schedule = _forwarded(Client.remove_schedule)
    enqueue = _forwarded(Client.enqueue)
    get_run = _forwarded(Client.get_run)
    runs = _forwarded(Client.runs)
    log = _forwarded(Client.log)
    cancel = _forwarded(Client.cancel)
    exclude = _forwarded(Client.exclude)
    store_run = _forwarded(Client.store_run)
    series = _forwarded(Client.series)
    get_experiment = _forwarded(Client.get_experiment)
    experiments = _forwarded(Client.experiments)
    cancel_experiment = _forwarded(Client.cancel_experiment)
    store_experiment = _forwarded(Client.store_experiment)
    compare_runs = _forwarded(Client.compare_runs)
    alerts = _forwarded(Client.alerts)
    incidents = _forwarded(Client.incidents)
    get_incident = _forwarded(Client.get_incident)
    decide = _forwarded(Client.decide)
    triage = _forwarded(Client.triage)
    report = _forwarded(Client.report)
    imports = _forwarded(Client.imports)
    add_upload = _forwarded(Client.add_upload)
    add_import = _forwarded(Client.add_import)
    remove_import = _forwarded(Client.remove_import)
    judge_imported = _forwarded(Client.judge_imported)
    backup = _forwarded(Client.backup)
    prune = _forwarded(Client.prune)

    def _with_saved(self) -> Config:
        return self.config().with_saved(self.saved_schedules(), self.home.uploads)

    def _config_for(self, target: str | None) -> Config:
        """It asks the database only for a name that may be that of a saved schedule."""
        return self._with_saved() if target and not self.config().has_taken(target) else self.config()

    def _warm_started(self, spec: RunSpec) -> RunSpec:
        from bench.scheduling import warm_start

        with self._database() as db:
            return warm_start.from_history(db, spec) if db else spec

    def _has_config_of_service(self) -> bool:
        announced = self.home.announced()
        own = self._config_path or self.home.config
        return not own.exists() or bool(announced and announced.config == str(own.resolve()))

    def _store(self, store: Callable[[Client], T], config: Config, watcher: Watcher) -> T:
        """Tries until there is room. A service may have started, or stopped, while the run was under way."""
        while True:
            try:
                with self._owner(lambda: config) as owner:
                    return store(owner)
            except ServiceGone:
                continue
            except WriteError as error:
                watcher.say(f"Finished, and waiting to be stored; Ctrl-C gives it up. {error}")
                if watcher.cancel.wait(RETRY_SECONDS):
                    raise

    @contextmanager
    def _owner(self, config: Callable[[], Config]) -> Iterator[Client]:
        with service_or_lock(self.home) as service:
            if service:
                yield service
            else:
                with self._opened(config) as local:
                    yield local

    @contextmanager
    def _database(self) -> Iterator["Database | None"]:
        """None if a service owns it."""
        with service_or_lock(self.home) as service, nullcontext() if service else self._open_database() as db:
            yield db

    @contextmanager
    def _open_database(self) -> Iterator["Database"]:
        from bench.experiments.abandoned import mark_abandoned
        from storage.database import Database

        with closing(Database(self.home.path)) as db:
            mark_abandoned(db, self.home)
            yield db

    @contextmanager
    def _opened(self, config: Callable[[], Config]) -> Iterator["LocalClient"]:
        from bench.service.local_client import LocalClient
        from storage.queries import schedules

        with self._open_database() as db:
            complete = cache(lambda: config().with_saved(schedules.saved(db), self.home.uploads))
            yield LocalClient(self.home, db, complete, self._render)
