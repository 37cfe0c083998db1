"""Keeps a launched server alive for exactly as long as its standard input is open: `python -m` this.

It is a process of its own, so that it still stops the server when the service is killed. Its first line of input
is its order, as JSON. Its output is the server's, without secrets.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading

from bench.spec.servers import redacted

STOP_SECONDS = 60.0  # for the stop command
EXIT_SECONDS = 20.0  # between asking and killing
PREFIX = "server | "
STOP_FAILED = 3
PR_SET_CHILD_SUBREAPER = 36


class Command:
    """A shell command whose output goes to the log."""

    def __init__(self, text: str, secrets: list[str]) -> None:
        self.process = subprocess.Popen(
            text,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self.copier = threading.Thread(target=self._copy, args=(secrets,), daemon=True)
        self.copier.start()

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode

    def _copy(self, secrets: list[str]) -> None:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            _log(redacted(line.decode(errors="replace").rstrip(), secrets))


def _end_descendants(group: int) -> bool:
    """Whether all have gone. Wrappers such as `timeout` and `setsid` leave the launch's process group."""
    import psutil  # here, since the executor imports this module on machines that only measure

    for ending, seconds in ((signal.SIGTERM, EXIT_SECONDS), (signal.SIGKILL, 5.0)):
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.send_signal(ending)
        _, alive = psutil.wait_procs(descendants, seconds)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)  # on macOS, orphans are no longer our descendants
    return not alive


def _log(line: str) -> None:
    with contextlib.suppress(OSError):  # a full disk must not keep us from stopping the server
        os.write(1, f"{PREFIX}{line}\n".encode())


def main() -> int:
    order = json.loads(sys.stdin.buffer.readline())
    released = threading.Event()

    def wait_for_the_parent() -> None:
        while os.read(0, 1024):
            pass
        released.set()

    threading.Thread(target=wait_for_the_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: released.set())
    if sys.platform == "linux":  # orphans become our children, and not init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = Command(order["launch"], order["secrets"])
    while not released.wait(0.05):
        # With a stop command, the launch may only have started a container, and returned.
        if (status := server.process.poll()) is not None and (status or not order["stop"]):
            break
    stops = [Command(order["stop"], order["secrets"])] if order["stop"] else []
    stopped = all(stop.wait(STOP_SECONDS) == 0 for stop in stops)
    stopped &= _end_descendants(server.process.pid)
    for command in (server, *stops):
        command.copier.join(1)
    if not released.is_set():
        _log(f"(The launch command exited with status {server.process.returncode}.)")
    return 0 if stopped else STOP_FAILED


if __name__ == "__main__":
    sys.exit(main())
