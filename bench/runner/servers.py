"""Has a run's servers ready at their addresses when it needs them, and says what they are."""

import os
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench.measure.machine import cpu_name, gpu_names
from bench.runner import logs
from bench.runner.gpus import Gpu, server_variables, visible
from bench.runner.supervisor import COMMAND_FAILED, STOP_FAILED, Order, last_lines, move_log, supervised
from bench.spec.environments import Environment
from bench.spec.events import Caution, Event, Fact, Resolved, SwitchServer
from bench.spec.servers import Server

PREFIX = "server | "
SILENCE = "echo '(keep_text=false leaves out what it prints, which may repeat prompts.)'; exec >/dev/null 2>&1; "


class RunServers:
    """One server, or one and its baseline. It adds to `events` what their declarations tell.

    If both are launched they take turns on the same devices, as the run asks. On `close`, none is left running.
    """

    def __init__(
        self,
        servers: Sequence[Server],
        environment: Environment,
        gpus: Sequence[Gpu],
        log: Path,
        events: list[Event],
        secrets: Sequence[str] = (),
        *,
        keep_text: bool = True,
        is_measured: bool = True,
    ) -> None:
        """`secrets` are those that the run will send, which a server may print like its own.

        Without `is_measured`, the run measures a model in its own process, and its one server is the baseline.
        """
        self._secrets = secrets
        self._environment, self._gpus, self._log, self._events = environment, gpus, log, events
        self._running: tuple[Server, subprocess.Popen[bytes]] | None = None
        self._death: str | None = None  # of a server that was found dead as it was being stopped
        self._supervisor = ExitStack()
        self._preamble = "" if keep_text else SILENCE
        with ExitStack() as probes:  # open together, so that they get different ports
            ports = [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in servers]
        self.servers = [
            replace(server, url=f"http://127.0.0.1:{port}") if server.launch else server
            for server, port in zip(servers, ports, strict=True)
        ]
        first, *others = servers
        own = gpu_names([gpu.name for gpu in gpus[: first.gpus]]) if gpus else f"{cpu_name()}, {os.cpu_count()} CPUs"
        self._described: list[Event] = [self._fact(each, "baseline_") for each in (others if is_measured else servers)]
        if is_measured:
            self._described[:0] = [Resolved(first.hardware or (own if first.launch else None)), self._fact(first, "")]
        events += self._described
        if len(launched := [server for server in self.servers if server.launch]) == 1:
            self._start(launched[0])

    @property
    def can_be_kept(self) -> bool:
        """Whether another run could use the server as it is. Two that take turns cannot be handed on."""
        return sum(bool(server.launch) for server in self.servers) == 1 and not self.death()

    def hand_over(self, log: Path, events: list[Event]) -> None:
        """From now on, the running server belongs to another run."""
        assert self._running
        self._log, self._events = log, events
        events += self._described
        logs.append(log, f"{PREFIX}(It is still running. Its start is in the log of an earlier run.)\n".encode())
        move_log(self._running[1], log)

    def take_turn(self, turn: SwitchServer) -> None:
        self.close()
        self._start(replace(self.servers[turn.is_baseline], url=f"http://127.0.0.1:{turn.port}"))

    def _start(self, server: Server) -> None:
        gpus = self._gpus[: server.gpus]
        variables = self._environment.process_variables() | server_variables(gpus)
        launch, stop = (
            self._environment.command(
                command.replace("{port}", server.url.rpartition(":")[2]).replace("{gpus}", visible(gpus))
            )
            for command in (server.launch, server.stop)
        )
        secrets = [*self._secrets, *secrets_of(self._environment, [server])]
        order = Order(self._preamble + launch, stop and self._preamble + stop, PREFIX, secrets, variables)
        self._running = server, self._supervisor.enter_context(supervised(order, server.folder, self._log))

    def close(self) -> None:
        self._supervisor.close()
        if self._running and self._running[1].returncode == STOP_FAILED:
            name = self._running[0].name
            self._events.append(Caution(f"Stopping {name} failed, so it may still be running. See the log."))
        if self._running and self._running[1].returncode == COMMAND_FAILED:
            self._death = self._death or self.death()
        self._running = None

    def death(self) -> str | None:
        """What to tell the user, if the server that we launched has gone. After `close`, also of an earlier one."""
        if not self._running:
            return self._death
        if self._running[1].poll() is None:
            return None
        name, ending = self._running[0].name, last_lines(self._log, PREFIX) if self._log.exists() else ""
        return f"The server {name} stopped by itself. Check its launch command. Its log ends:\n{ending}"

    def _fact(self, server: Server, prefix: str) -> Fact:
        if server.launch:
            return Fact(f"{prefix}launch", server.launch)
        return Fact(f"{prefix}address", server.url)


def secrets_of(environment: Environment, servers: Sequence[Server], *, only_certain: bool = False) -> list[str]:
    commands = [command for server in servers for command in (server.launch, server.stop)]
    keys = [key for server in servers for key in server.api_keys()]
    return environment.secrets(*commands, only_certain=only_certain) + keys
