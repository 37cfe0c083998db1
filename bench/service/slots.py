"""A slot for each GPU, for each server and for the CPU. They are lock files, so they hold across data directories."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.service.gpus import Gpu, users_of
from bench.spec.errors import RunError
from bench.spec.series import digest
from bench.spec.servers import Server, declared_at
from storage.records import now

MIN_SECONDS_ALLOWED = 60  # of a server's hours, for a run to be worth starting


@dataclass(frozen=True)
class Reservation:
    locks: Sequence[FileLock]
    gpus: Sequence[Gpu] = ()
    server: Server | None = None

    def release(self) -> None:
        for lock in self.locks:
            lock.release()


@dataclass(frozen=True)
class Slots:
    gpus: Sequence[Gpu]
    servers: Mapping[str, Server] = field(default_factory=dict)

    def server_of(self, settings: Mapping[str, Any]) -> Server | None:
        """As the config declares it now, so that its limits also bind runs that were queued before them."""
        if name := settings.get("server"):
            if name not in self.servers:
                raise RunError(f"The config no longer declares the server {name}. Declare it, and run this again.")
            server = self.servers[name]
        elif url := settings.get("url"):
            server = declared_at(url, self.servers) or Server(name=url, url=url)
        else:
            return None
        return replace(server, api_key_env=settings["api_key_env"] or server.api_key_env)

    def gpus_wanted(self, settings: Mapping[str, Any]) -> int:
        """0 for a run on the CPU, on MPS, which shares its memory, or against a server that is running already."""
        if server := self.server_of(settings):
            wanted = server.gpus if server.launch and self.gpus else 0
        else:
            on_gpu = settings["device"] == "cuda" or (settings["device"] == "auto" and self.gpus)
            wanted = settings["gpus"] if on_gpu else 0
        if wanted > len(self.gpus):
            raise RunError(
                f"The run needs {wanted} NVIDIA GPU{'s' * (wanted > 1)}, and this worker may use {len(self.gpus)}. "
                "Change the device or gpus setting, or allow more with gpus in the config."
            )
        return wanted

    def line_of(self, settings: Mapping[str, Any]) -> str:
        """Runs in one line start in their order. One that waits for a server holds up no run that does not need it."""
        if server := self.server_of(settings):
            return f"server {server.name}"
        return "gpu" if self.gpus_wanted(settings) else "cpu"

    def reserve(self, settings: Mapping[str, Any]) -> Reservation | str:
        """All that the run needs, or why it has to wait."""
        wanted, server = self.gpus_wanted(settings), self.server_of(settings)
        if not server:
            return self._devices(wanted)
        if server.seconds_allowed(now()) < MIN_SECONDS_ALLOWED:
            return f"Waiting for the hours of {server.name}: {server.hours} {server.zone}"
        if not (lock := _try_lock(f"server-{digest(server.launch or server.address)}")):
            return f"Waiting for {server.name}: another run has it"
        # A server on this machine shares the CPU with the runs on it.
        devices = self._devices(wanted) if server.is_local else Reservation([])
        if isinstance(devices, str):
            lock.release()
            return devices
        return Reservation([lock, *devices.locks], devices.gpus, server)

    def _devices(self, wanted: int) -> Reservation | str:
        if not wanted:
            lock = _try_lock("cpu")
            return Reservation([lock]) if lock else "Waiting for the CPU: another run has it"
        locks, gpus, reasons = [], [], []
        for gpu in self.gpus:
            if not (lock := _try_lock(gpu.uuid)):
                reasons.append(f"another run has GPU {gpu.index}")
            elif users := users_of(gpu):
                lock.release()
                reasons.append(f"process {users[0]} is using GPU {gpu.index}")
            else:
                locks.append(lock)
                gpus.append(gpu)
            if len(gpus) == wanted:
                return Reservation(locks, gpus)
        Reservation(locks).release()
        return f"Waiting for {wanted} GPU{'s' * (wanted > 1)}: {'; '.join(reasons)}"


def _try_lock(name: str) -> FileLock | None:
    folder = Path(tempfile.gettempdir()) / "inferwatch-slots"
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)  # every user of the machine queues for the same slots
    lock = FileLock(folder / f"{name}.lock", mode=0o666, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
