"""Keeps a launched server alive for exactly as long as its standard input is open: `python -m` this.

It is a process of its own, so that it still stops the server when the service is killed. Its first line of input
is its order, as JSON. Its output is the server's, without secrets.
"""

import contextlib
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


class Command:
    """A shell command in a process group of its own."""

    def __init__(self, text: str, secrets: list[str]) -> None:
        self.process = subprocess.Popen(
            text,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self._copier = threading.Thread(target=self._copy, args=(secrets,), daemon=True)
        self._copier.start()

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode

    def end(self) -> None:
        for ending, seconds in ((signal.SIGTERM, EXIT_SECONDS), (signal.SIGKILL, 2.0)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, ending)
            if self.wait(seconds) is not None:
                self._copier.join(seconds)  # the output ends when the shell's own children have gone too

    def _copy(self, secrets: list[str]) -> None:
        assert self.process.stdout is not None
        for line in self.process.stdout:
            _log(redacted(line.decode(errors="replace").rstrip(), secrets))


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
    server = Command(order["launch"], order["secrets"])
    while not released.wait(0.05):
        # With a stop command, the launch may only have started a container, and returned.
        if (status := server.process.poll()) is not None and (status or not order["stop"]):
            break
    stopped: int | None = 0
    if order["stop"]:
        stopped = (stop := Command(order["stop"], order["secrets"])).wait(STOP_SECONDS)
        stop.end()
    server.end()
    if not released.is_set():
        _log(f"(The launch command exited with status {server.process.returncode}.)")
    return 0 if stopped == 0 else STOP_FAILED


if __name__ == "__main__":
    sys.exit(main())
