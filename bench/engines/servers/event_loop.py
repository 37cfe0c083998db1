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
# A busy loop pauses between looks at its sockets, for a small share of the time between one stream's packets. Without
# the kernel's times it keeps to the shortest pause, since half of that is then added to a chunk's time.
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, PAUSE_SHARE = 0.0004, 0.002, 1 / 16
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


def read_each(sources: Iterable[Source]) -> bool:
    """Gives whether the kernel told the time of the last packet."""
    # The kernel gives the time of day. In this order, a delay between the two readings can only make a packet later.
    day, now = time.time(), clock()
    offset, unpack, packets, seconds = now - day, _TIMESPEC.unpack, [], 0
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
    return bool(seconds)


def pause_for(packets_per_s: float, streams: int, *, has_times: bool) -> float:
    if packets_per_s <= BUSY_PACKETS_PER_S:
        return 0.0
    wanted = min(PAUSE_SHARE * streams / packets_per_s, LONGEST_PAUSE_SECONDS) if has_times else 0.0
    return max(SHORTEST_PAUSE_SECONDS, wanted)


class _Selector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[int, Source] = {}  # by file descriptor
        self._epoll = select.epoll.fromfd(os.dup(self.fileno())) if IS_LINUX else None
        self._polled_at = self._counted_from = clock()
        self._packets, self._pause, self._has_times = 0, 0.0, False

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
        super().close()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Reads the sources, and gives the other events."""
        if self._pause and timeout != 0 and (pause := self._polled_at + self._pause - clock()) > 0:
            time.sleep(pause := min(pause, timeout or pause))
            timeout = timeout and timeout - pause
        ready, sources = self._ready(timeout), self.sources
        self._polled_at = now = clock()
        self._packets += len(ready)
        self._has_times |= read_each(ours := [sources[file] for file, _ in ready if file in sources])
        if now > self._counted_from + WINDOW_SECONDS:
            self._pause = pause_for(self._packets / (now - self._counted_from), len(sources), has_times=self._has_times)
            self._packets, self._counted_from = 0, now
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
