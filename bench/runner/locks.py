"""Slots for GPUs, servers, prepared environments and the CPU. As lock files, they hold across data directories."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from bench.runner.gpus import Gpu, users_of
from bench.runner.spec import Resources
from bench.spec.display import count
from bench.spec.errors import RunError
from bench.spec.series import digest
from bench.spec.servers import Server
from storage.records import now

MIN_SECONDS_ALLOWED = 60  # of a server's hours, for a run to be worth starting
RETRY_SECONDS = 2.0  # a slot that another program holds comes free without telling us


@dataclass(frozen=True)
class Waiting:
    """The answer when something cannot start yet."""

    reason: str  # a sentence for the user, such as "Waiting for the CPU: another run has it"


@dataclass(frozen=True)
class Reservation:
    locks: Sequence[FileLock]
    gpus: Sequence[Gpu] = ()

    def release(self) -> None:
        for lock in self.locks:
            lock.release()


class TooFewGpus(RunError):
    def __init__(self, wanted: int, available: int) -> None:
        self.cause = f"The run needs {count(wanted, 'NVIDIA GPU')}, and this worker may use {available}"
        super().__init__(f"{self.cause}. Change the device or gpus setting, or allow more with gpus in the config.")


def gpus_wanted(resources: Resources, gpus: Sequence[Gpu]) -> int:
    if (wanted := resources.gpus_among(len(gpus))) > len(gpus):
        raise TooFewGpus(wanted, len(gpus))
    return wanted


def reserve(variants: Sequence[Resources], gpus: Sequence[Gpu], *, is_remote: bool = False) -> Reservation | Waiting:
    """Locks all that the variants need, or nothing. They take turns, so they share their GPUs.

    `is_remote` is for a worker. The service holds the slots of other machines' servers, which every worker can reach.
    """
    slots: dict[str, str] = {}  # what each is called in words
    for each in variants:
        for server in each.servers:
            if server.seconds_allowed(now()) < MIN_SECONDS_ALLOWED:
                return Waiting(f"Waiting for the hours of {server.name}: {server.hours} {server.zone}")
            if server.is_local or not is_remote:
                slots[_slot_of(server)] = server.name
        # A server on this machine shares its CPU.
        wanted, is_local = gpus_wanted(each, gpus), not each.servers or any(server.is_local for server in each.servers)
        if (not wanted and is_local) or (each.loads_model and wanted <= each.server_gpus):
            slots["cpu"] = "the CPU"
        if (environment := each.environment).prepare:  # or one run's upgrade would replace the packages under another
            place = environment.python or environment.checkout or environment.prepare
            slots[f"environment-{digest(place)}"] = f"the environment {environment.name}"
        if environment.build:  # or one run might remove the build that another is using
            slots[f"builds-{digest(environment.name)}"] = f"the builds of {environment.name}"
    if isinstance(held := _lock_all(slots), Waiting):
        return held
    if isinstance(devices := _lock_gpus(gpus, max(gpus_wanted(each, gpus) for each in variants)), Waiting):
        held.release()
        return devices
    return Reservation([*held.locks, *devices.locks], list(devices.gpus))


def reserve_shared_servers(variants: Sequence[Resources]) -> Reservation | Waiting:
    """The service's part of a reservation, when a worker on another machine takes the run."""
    servers = (server for each in variants for server in each.servers if not server.is_local)
    return _lock_all({_slot_of(server): server.name for server in servers})


def _lock_gpus(candidates: Sequence[Gpu], wanted: int) -> Reservation | Waiting:
    if not wanted:
        return Reservation([])
    locks, gpus, reasons = [], [], []
    for gpu in candidates:
        if not (lock := _try_lock(gpu.uuid)):
            reasons.append(f"another run has GPU {gpu.index}")
        elif reason := _why_unavailable(gpu):
            lock.release()
            reasons.append(reason)
        else:
            locks.append(lock)
            gpus.append(gpu)
        if len(gpus) == wanted:
            return Reservation(locks, gpus)
    Reservation(locks).release()
    return Waiting(f"Waiting for {count(wanted, 'GPU')}: {'; '.join(reasons)}")


def _why_unavailable(gpu: Gpu) -> str | None:
    try:
        users = users_of(gpu)
    except RunError as error:
        return str(error)
    return f"process {users[0]} is using GPU {gpu.index}" if users else None


def _slot_of(server: Server) -> str:
    return f"server-{digest(server.launch or server.address)}"


def _lock_all(slots: Mapping[str, str]) -> Reservation | Waiting:
    with contextlib.ExitStack() as held:
        locks = []
        for name, words in slots.items():
            if not (lock := _try_lock(name)):
                return Waiting(f"Waiting for {words}: another run has it")
            held.callback(lock.release)
            locks.append(lock)
        held.pop_all()
    return Reservation(locks)


def slots_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / "inferwatch-slots"
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)  # every user of the machine queues for the same slots
    return folder


def _try_lock(name: str) -> FileLock | None:
    lock = FileLock(slots_folder() / f"{name}.lock", mode=0o666, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
