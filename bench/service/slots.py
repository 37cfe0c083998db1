"""A slot for each GPU and one for the CPU. They are lock files, so they hold across data directories."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.service.gpus import Gpu, users_of
from bench.spec.errors import RunError


@dataclass(frozen=True)
class Reservation:
    locks: Sequence[FileLock]
    gpus: Sequence[Gpu] = ()

    def release(self) -> None:
        for lock in self.locks:
            lock.release()


class Slots:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus

    def gpus_wanted(self, settings: Mapping[str, Any]) -> int:
        """0 for a run on the CPU or on MPS, which shares its memory."""
        on_gpu = settings["device"] == "cuda" or (settings["device"] == "auto" and self._gpus)
        return int(settings["gpus"]) if on_gpu else 0

    def reserve(self, settings: Mapping[str, Any]) -> Reservation | str:
        """All that the run needs, or why it has to wait."""
        wanted = self.gpus_wanted(settings)
        if not wanted:
            lock = _try_lock("cpu")
            return Reservation([lock]) if lock else "Waiting for the CPU: another run has it"
        if wanted > len(self._gpus):
            raise RunError(
                f"The run needs {wanted} NVIDIA GPU{'s' * (wanted > 1)}, and this worker may use {len(self._gpus)}. "
                "Change the device or gpus setting, or allow more with gpus in the config."
            )
        locks, gpus, reasons = [], [], []
        for gpu in self._gpus:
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
