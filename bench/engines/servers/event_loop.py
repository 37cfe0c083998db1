"""An event loop for many streams. asyncio's own work for a packet, and waking for each, cost more than reading it.

Linux notes when each packet arrives. So a packet's time does not depend on when it is read, unless the next packet of
its stream has come by then: both then have the later time.
"""

import asyncio
import os
import select
import selectors
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

clock = time.perf_counter

PACKET_BYTES = 16 << 10
IS_LINUX = sys.platform == "linux"
# A busy loop looks at its sockets at this interval. Without the kernel's times, half of it is added to a chunk's.
POLL_SECONDS = 0.001 if IS_LINUX else 0.0004
BUSY_PACKETS_PER_S = 8000
WINDOW_SECONDS = 0.05  # over which packets are counted

_SO_TIMESTAMPNS = 35  # Python has no name for it
_TIMESPEC = struct.Struct("ll")
_TIMESPEC_SPACE = socket.CMSG_SPACE(_TIMESPEC.size)


@dataclass(slots=True)
class Source:
    """A socket that is being read."""

    recvmsg: Callable[[int, int], tuple[bytes, list[tuple[int, int, bytes]], int, Any]]
    receive: Callable[[bytes, float], None]  # is given a packet, which is empty at the end, and its time
    fail: Callable[[Exception], None]
    at: float  # no later packet can have come before this time


def note_arrivals(connection: socket.socket) -> None:
    """Asks the kernel for the time at which each packet arrives."""
    if IS_LINUX:
        with suppress(OSError):  # a sandbox may not have it
            connection.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def read_each(sources: Iterable[Source]) -> None:
    # The kernel gives the time of day. In this order, a delay between the two readings can only make a packet later.
    day, now = time.time(), clock()
    offset, unpack, packets = now - day, _TIMESPEC.unpack, []
    for source in sources:
        try:
            packet, notes, _, _ = source.recvmsg(PACKET_BYTES, _TIMESPEC_SPACE)
        except BlockingIOError:
            continue
        except OSError as error:
            source.fail(error)
            continue
        seconds, nanoseconds = unpack(notes[0][2]) if notes else (0, 0)
        at = seconds + offset + nanoseconds * 1e-9
        if not source.at <= at <= now:  # it has no time, or the time of day was set meanwhile
            at = clock()
        source.at = at
        packets.append((source.receive, packet, at))
    for receive, packet, at in packets:  # only now, so that no packet's time includes the work on another
        receive(packet, at)


class _Selector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[int, Source] = {}  # by file descriptor
        self._epoll = select.epoll.fromfd(os.dup(self.fileno())) if IS_LINUX else None
        self._polled_at = self._counted_from = clock()
        self._packets, self._is_busy = 0, False

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
        super().close()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Reads the sources, and gives the other events."""
        if self._is_busy and timeout != 0 and (pause := self._polled_at + POLL_SECONDS - clock()) > 0:
            time.sleep(pause := min(pause, timeout or pause))
            timeout = timeout and timeout - pause
        ready, sources = self._ready(timeout), self.sources
        self._polled_at = now = clock()
        self._packets += len(ready)
        if now > self._counted_from + WINDOW_SECONDS:
            self._is_busy = self._packets > BUSY_PACKETS_PER_S * (now - self._counted_from)
            self._packets, self._counted_from = 0, now
        read_each(ours := [sources[file] for file, _ in ready if file in sources])
        return [event for event in super().select(0) if event[0].fd not in sources] if len(ours) < len(ready) else []

    def _ready(self, timeout: float | None) -> list[tuple[int, int]]:
        if self._epoll:  # without the selector's work for each event
            return self._epoll.poll(timeout)
        return [(key.fd, events) for key, events in super().select(timeout)]


class StreamLoop(asyncio.SelectorEventLoop):
    """Its `sources` are read directly, in place of their callbacks. None of them may be waiting to write."""

    def __init__(self) -> None:
        super().__init__(selector := _Selector())
        self.sources = selector.sources
        # Linux takes a moment to start noting times when the first socket asks, and stops when the last one closes.
        self._keeps_noting = socket.socket()
        note_arrivals(self._keeps_noting)

    def close(self) -> None:
        super().close()
        self._keeps_noting.close()
