"""Keeps a shell command alive for no longer than its standard input is open: `python -m` this.

It is a process of its own, so that it still stops a server or a build when the service is killed. Its first line of
input is its order, as JSON, and any further line the path of a new log. Its output is the command's, without secrets.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.config.permissions import users_umask
from storage.masking.scrubber import Scrubber

STOP_SECONDS = 60.0  # for the stop command
EXIT_SECONDS = 20.0  # between asking and killing
LAST_LINES = 4
STOP_FAILED = 3
COMMAND_FAILED = 4
PR_SET_CHILD_SUBREAPER = 36
FIRST_TO_GO = "{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null"  # when memory runs out: it, and not its supervisor


@dataclass(frozen=True)
class Order:
    command: str
    stop: str  # a command that stops it, if any
    prefix: str  # of its lines in the log
    secrets: list[str]
    variables: dict[str, str]


@contextlib.contextmanager
def supervised(order: Order, folder: str, log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a supervisor. On leaving, it has ended, and so has everything that the command started."""
    with log.open("ab") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            cwd=folder,
            start_new_session=True,
            umask=users_umask(),
        )
    assert process.stdin is not None
    try:
        process.stdin.write(json.dumps(asdict(order)).encode() + b"\n")
        process.stdin.flush()
        yield process
    finally:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.wait()


def move_log(process: "subprocess.Popen[bytes]", log: Path) -> None:
    """Has a supervisor write to another file from now on."""
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError):  # it has just ended, which its owner notices
        process.stdin.write(json.dumps(str(log.absolute())).encode() + b"\n")
        process.stdin.flush()


def last_lines(log: Path, prefix: str) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").splitlines()
    return "\n".join([line.removeprefix(prefix) for line in lines if line.startswith(prefix)][-LAST_LINES:])


class Command:
    """A shell command whose output goes to the log."""

    def __init__(self, text: str, order: Order) -> None:
        self.process = subprocess.Popen(
            text,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=order.variables,
            process_group=0,
        )
        self.copier = threading.Thread(target=self._copy, args=(order,), daemon=True)
        self.copier.start()

    def wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode

    def _copy(self, order: Order) -> None:
        assert self.process.stdout is not None
        scrub = Scrubber(order.secrets)
        for line in self.process.stdout:
            _log(order, scrub(line.decode(errors="replace").rstrip()))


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


def _log(order: Order, line: str) -> None:
    with contextlib.suppress(OSError):  # a full disk must not keep us from stopping the server
        os.write(1, f"{order.prefix}{line}\n".encode())


def main() -> int:
    order = Order(**json.loads(sys.stdin.buffer.readline()))
    released = threading.Event()

    def wait_for_the_parent() -> None:
        with open(0, "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                with contextlib.suppress(OSError), Path(json.loads(line)).open("ab") as log:
                    os.dup2(log.fileno(), 1)
        released.set()

    threading.Thread(target=wait_for_the_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: released.set())
    if sys.platform == "linux":  # orphans become our children, and not init's
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = Command(f"{FIRST_TO_GO}; {order.command}", order)

    def has_ended() -> bool:
        # With a stop command, the first may only have started a container, and returned.
        status = started.process.poll()
        return status is not None and bool(status or not order.stop)

    while not released.wait(0.05) and not has_ended():
        pass
    ended_by_itself = has_ended()  # also after a release: a run may notice a server's death sooner than we do
    stops = [Command(order.stop, order)] if order.stop else []
    stopped = all(stop.wait(STOP_SECONDS) == 0 for stop in stops)
    stopped &= _end_descendants(started.process.pid)
    for command in (started, *stops):
        command.copier.join(1)
    if ended_by_itself:
        _log(order, f"(The command exited with status {started.process.returncode}.)")
    if not stopped:
        return STOP_FAILED
    return COMMAND_FAILED if started.process.returncode and ended_by_itself else 0


if __name__ == "__main__":
    sys.exit(main())
