"""One run on a worker, as a Dask task. It reserves what the run needs, fetches its inputs, and reports until the end.

Every call goes from the worker to the service, so a worker needs no open port. A report is a dict with one of
`wait`, `unfit`, `reserved`, `progress` (with more of the `log`), `sending` (the bytes to come) and `outcome`.
The reply has the whole `spec` once, `cancel`, or `gone`. Both hold plain data, since the two Pythons may differ.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker

from bench.config.allowlist import require_present
from bench.config.data_dir import Home
from bench.runner import kept
from bench.runner.gpus import Gpu
from bench.runner.locks import Waiting
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.scheduling.workers import LocalLease, lease_here
from bench.spec.errors import InputError, RunError
from bench.spec.events import Progress, Resolved

log = logging.getLogger("inferwatch")

REPORT_SECONDS = 1.0
FETCH_SECONDS = 0.05
LOG_BYTES = 4 << 20  # in one report


class Disconnected(Exception):
    """The service no longer waits for this run, or cannot be asked."""


@dataclass
class WorkerContext(WorkerPlugin):  # type: ignore[misc]
    """What the tasks of one connection share."""

    name = "inferwatch"

    home: Home
    logs: Path
    gpus: Sequence[Gpu]
    send_report: Callable[[str, dict[str, Any]], dict[str, Any]]  # takes a task's id and its report; gives the reply
    is_stopping: bool = False  # the worker was told to stop, so its runs go back to the queue
    is_cut_off: bool = False  # the connection has gone, so its runs are lost
    stop_events: set[threading.Event] = field(default_factory=set)  # one for each task in progress

    def stop_all(self) -> None:
        for stop in list(self.stop_events):
            stop.set()
        kept.stop_all()


@dataclass(frozen=True)
class ReservationRequest:
    """What a worker must know to reserve devices for a run. The content of the run's files follows once it has."""

    label: str  # for the worker's log
    worker: str
    gpu_uuids: tuple[str, ...]
    spec_json: str = field(repr=False)  # it may hold secrets

    @classmethod
    def of(cls, spec: RunSpec, run_id: str, worker: str, gpus: Sequence[Gpu]) -> "ReservationRequest":
        uuids = tuple(gpu.uuid for gpu in gpus)
        return cls(f"{spec.benchmark} ({run_id})", worker, uuids, replace(spec, inputs={}).to_json())


def run_task(task_id: str, request: ReservationRequest) -> None:
    context: WorkerContext = get_worker().plugins[WorkerContext.name]
    stop = threading.Event()

    def report(**message: object) -> dict[str, Any]:
        if context.is_cut_off or (reply := context.send_report(task_id, message)).get("gone"):
            raise Disconnected
        return reply

    context.stop_events.add(stop)
    try:
        _reserve_and_execute(context, request, stop, report)
    except Disconnected:
        pass
    except Exception:  # the service finds out when the task ends
        log.exception("A run failed in the worker")
    finally:
        context.stop_events.remove(stop)


def _reserve_and_execute(
    context: WorkerContext, request: ReservationRequest, stop: threading.Event, report: Callable[..., dict[str, Any]]
) -> None:
    try:
        lease = _reserve(context, request)
    except (RunError, InputError, OSError) as error:
        report(unfit=str(error))
        return
    if isinstance(lease, Waiting):
        report(wait=lease.reason)
        return
    path = context.logs / f"{secrets.token_hex(8)}.log"
    try:
        while not (spec_json := report(reserved=True).get("spec")):
            time.sleep(FETCH_SECONDS)
        log.info("Started %s", request.label)
        spec = _localised(RunSpec.from_json(spec_json), context.home)
        outcome = _execute(lease, spec, path, stop, report)
        if (server := spec.resources.server) and server.url and server.is_local:  # localhost differs by worker
            outcome.events.append(Resolved(identity={"localhost": request.worker}))
    except Disconnected:
        log.warning("Stopped %s, since the service no longer waits for it", request.label)
        raise
    finally:
        lease.release()  # before the service learns of the end, and sends the next run
        path.unlink(missing_ok=True)
    ending = outcome.to_json()
    report(sending=sum(map(len, ending["events"])))
    report(outcome=ending)
    log.info("%s: %s", request.label, outcome.error or outcome.status)


def _reserve(context: WorkerContext, request: ReservationRequest) -> LocalLease | Waiting:
    if context.is_stopping:
        return Waiting("Waiting for a worker: this one is stopping")
    spec = RunSpec.from_json(request.spec_json)
    for each in (spec, *spec.companions):
        require_present(each.settings, each.resources.environment)
    if lack := context.home.lack_of_room():
        return Waiting(f"Waiting for room: {lack}")
    by_uuid = {gpu.uuid: gpu for gpu in context.gpus}
    if not by_uuid.keys() >= {*request.gpu_uuids}:  # with none left, device=auto would take the CPU
        return Waiting("Waiting for a GPU: one of this worker's has just failed")
    return lease_here(spec, [by_uuid[uuid] for uuid in request.gpu_uuids], context.home.cache, is_remote=True)


def _localised(spec: RunSpec, home: Home) -> RunSpec:
    """Commands run in the config's folder if this machine has it too, and otherwise in the data directory."""
    resources = spec.resources.with_folders(lambda folder: folder if Path(folder).is_dir() else str(home.path))
    return replace(spec, resources=resources)


def _execute(
    lease: LocalLease, spec: RunSpec, path: Path, stop: threading.Event, report: Callable[..., dict[str, Any]]
) -> Outcome:
    latest = [Progress("Starting")]

    def note(progress: Progress) -> None:
        latest[0] = progress

    path.touch()
    with path.open("rb") as output, ThreadPoolExecutor(1) as pool:
        running = pool.submit(lease.execute, spec, path, stop, note)
        try:
            while True:
                is_done, chunk = bool(wait([running], REPORT_SECONDS).done), output.read(LOG_BYTES)
                if report(progress=asdict(latest[0]), log=chunk).get("cancel"):
                    stop.set()
                if is_done and len(chunk) < LOG_BYTES:
                    break
        finally:
            stop.set()  # without the service, nobody would take the result
    if error := running.exception():
        log.error("A run failed in the worker", exc_info=error)
        return Outcome("failed", f"The worker could not run this: {error}")
    return running.result()
