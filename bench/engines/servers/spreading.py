"""Spreads a load's streams over several processes, where there are cores for them.

The run's own process still decides what is sent and when. Another sends a request, reads its stream, and hands back
the reply. `perf_counter` is the same clock in all of them.
"""

import asyncio
import mmap
import os
import pickle
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ctypes import c_double, sizeof
from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil
from pathlib import Path
from socket import socket, socketpair
from typing import Any

import bench
from bench.engines.servers.accounting import Chunk
from bench.engines.servers.connection import Connection, connect
from bench.engines.servers.event_loop import StreamLoop
from bench.engines.servers.lag import Strain, Watch
from bench.engines.servers.reading import Request
from bench.engines.servers.reply import Reply
from bench.engines.servers.traffic import Driven
from bench.spec.errors import RunError

STREAMS_PER_PROCESS = 256
MOST_PROCESSES = 8
_BOOTSTRAP = Path(bench.__file__).with_name("bootstrap.py")


def processes_for(streams: int, cores: int | None = None) -> int:
    """With the run's own. Half of the cores are left to a server on this machine."""
    if cores is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(ceil(streams / STREAMS_PER_PROCESS), cores // 2, MOST_PROCESSES))


class _Channel:
    """Carries values between two of our processes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer

    def send(self, value: object) -> None:
        data = pickle.dumps(value)
        self.writer.write(len(data).to_bytes(8) + data)

    async def receive(self) -> Any:
        """None if the other process has gone."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            size = int.from_bytes(await self._reader.readexactly(8))
            return pickle.loads(await self._reader.readexactly(size))
        return None


class _Process:
    """Another process, as the run's own sees it."""

    def __init__(self, pid: int, channel: _Channel) -> None:
        self.pid, self._channel = pid, channel
        self.waiting: dict[int, asyncio.Future[Any]] = {}  # by the number of the question
        self._numbers = count()
        self.listener = asyncio.create_task(self._listen())

    async def ask(self, question: object) -> Any:
        if not self.listener.done():
            self.waiting[number := next(self._numbers)] = answer = asyncio.get_running_loop().create_future()
            self._channel.send((number, question))
            if (found := await answer) is not None:
                return found
        raise RunError("A process of the client has ended. See the run's log, and whether memory ran out.")

    async def _listen(self) -> None:
        try:
            while message := await self._channel.receive():
                if not (answer := self.waiting.pop(message[0])).cancelled():
                    answer.set_result(message[1])
        finally:
            for answer in self.waiting.values():
                if not answer.done():
                    answer.set_result(None)


class Spread:
    def __init__(self, connection: Connection, others: list[_Process]) -> None:
        self._connection, self._others, self._open = connection, others, 0

    @property
    def pids(self) -> list[int]:
        return [other.pid for other in self._others]

    async def stream(self, request: Request, due: float | None = None) -> Reply:
        """As a connection's. A light load stays in this process, and a heavy one is shared evenly."""
        other = min(self._others, key=lambda each: len(each.waiting), default=None)
        if other is None or self._open < max(STREAMS_PER_PROCESS, len(other.waiting)):
            self._open += 1
            try:
                return await self._connection.stream(request, due)
            finally:
                self._open -= 1
        reply, chunks = await other.ask((request, due))
        assert isinstance(reply, Reply)
        return replace(reply, chunks=list(map(partial(tuple.__new__, Chunk), chunks)))

    async def worst(self, driven: Driven) -> Driven:
        """Once the load has ended, gives it the lag, CPU and stall of whichever process fared worst in each."""
        for other in self._others:
            for strain in await other.ask(None):
                driven = replace(
                    driven,
                    lag_ms=max((lag for lag in (driven.lag_ms, strain.lag_ms) if lag is not None), default=None),
                    cpu=max(driven.cpu, strain.cpu),
                    longest_stall_seconds=max(driven.longest_stall_seconds, strain.longest_stall_seconds),
                )
        return driven


@asynccontextmanager
async def spread(connection: Connection, processes: int) -> AsyncIterator[Spread]:
    """For one load. The other processes are ready on entering, and have ended on leaving."""
    async with AsyncExitStack() as stack:
        others = []
        if processes > 1:
            shared = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115  # the stack closes it
            shared.truncate(sizeof(c_double))
            connection.last_output = _time_in(shared.fileno())
            others = [await stack.enter_async_context(_started(shared.fileno())) for _ in range(processes - 1)]
        for other in others:
            await other.ask((connection.server, connection.request_seconds, connection.silence_seconds))
        yield Spread(connection, others)


def _time_in(file: int) -> c_double:
    """Output on a stream of any process shows that the server is not silent."""
    return c_double.from_buffer(mmap.mmap(file, sizeof(c_double)))


@asynccontextmanager
async def _started(shared: int) -> AsyncIterator[_Process]:
    ours, theirs = socketpair()
    with theirs:
        files = theirs.fileno(), shared
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            _BOOTSTRAP,
            "streams",
            *map(str, files),
            pass_fds=files,
            stdin=asyncio.subprocess.DEVNULL,
        )
    channel = _Channel(*await asyncio.open_connection(sock=ours))
    other = _Process(process.pid, channel)
    try:
        yield other
    finally:
        other.listener.cancel()
        channel.writer.close()
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _serve(channel_file: int, shared: int) -> None:
    """Answers with being ready, then with each request's reply, and last with its strain if it had any requests."""
    channel = _Channel(*await asyncio.open_connection(sock=socket(fileno=channel_file)))
    if not (message := await channel.receive()):
        return

    async def stream(number: int, request: Request, due: float | None) -> None:
        reply = await connection.stream(request, due)
        # Plain tuples are several times as fast to pickle.
        channel.send((number, (replace(reply, chunks=[]), list(map(tuple, reply.chunks)))))

    async with connect(*message[1]) as connection, asyncio.TaskGroup() as group:
        connection.last_output = _time_in(shared)
        channel.send((message[0], True))
        strains: list[Strain] = []
        if (message := await channel.receive()) and message[1]:
            with Watch() as watch:
                while message and message[1]:
                    group.create_task(stream(message[0], *message[1]))
                    message = await channel.receive()
            strains.append(watch.strain)
        if not message:  # the run has gone, so its streams are dropped
            os._exit(0)
        channel.send((message[0], strains))
        await channel.receive()


def main(channel_file: int, shared: int) -> None:
    with asyncio.Runner(loop_factory=StreamLoop) as runner:
        runner.run(_serve(channel_file, shared))
