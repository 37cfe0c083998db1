"""Keeps builds and timings apart on one machine. Many runs may time at once, but a build, which takes every core,
works alone.
"""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from bench.runner.locks import slots_folder
from bench.spec.events import Progress

POLL_SECONDS = 0.1


@contextmanager
def machine_for(*, building: bool, cancel: threading.Event, on_progress: Callable[[Progress], None]) -> Iterator[None]:
    """Waits until it may go ahead, or until the run is cancelled."""
    reason = "Waiting to build, until no run is being timed" if building else "Waiting for another run's build to end"

    def take(held: ExitStack, name: str, kind: int) -> None:
        path = slots_folder() / f"{name}.lock"
        with suppress(FileExistsError):  # in a shared folder, O_CREAT fails on another user's file
            path.touch(exist_ok=False)
            path.chmod(0o666)
        held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
        while not cancel.is_set():
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            on_progress(Progress(reason, is_build=True))
            cancel.wait(POLL_SECONDS)

    kind = fcntl.LOCK_EX if building else fcntl.LOCK_SH
    with ExitStack() as machine:
        with ExitStack() as door:  # a build that waits keeps new runs out, or it might wait for ever
            take(door, "machine-door", kind)
            take(machine, "machine", kind)
        yield
