"""The event loop for many streams, and the times that it gives to packets."""

import asyncio
import select
import socket
import struct
import time
from types import SimpleNamespace

import pytest

from bench.engines.servers import event_loop
from bench.engines.servers.event_loop import Source, StreamLoop, clock, note_arrivals, pause_for, read_each

DAY = 1_800_000_000


@pytest.fixture
def fake(monkeypatch):
    """Clocks that the test sets."""
    found = SimpleNamespace(now=10.0, pauses=[])
    monkeypatch.setattr(event_loop, "clock", lambda: found.now)
    monkeypatch.setattr(event_loop, "time", SimpleNamespace(sleep=found.pauses.append, time=lambda: DAY + found.now))
    return found


def source_of(receive, noted=None):
    notes = [] if noted is None else [(1, 35, struct.pack("ll", DAY + noted, 250_000_000))]
    return Source(lambda *_: (b"a", notes, 0, None), receive, pytest.fail, 5.0)


@pytest.mark.parametrize(
    ("noted", "at"), [(8, 8.25), (None, 10), (4, 10), (11, 10)], ids=["noted", "not noted", "too early", "too late"]
)
def test_a_packet_has_the_kernels_time_if_that_is_possible(fake, noted, at):
    times = []
    read_each([source_of(lambda _, at: times.append(at), noted)])
    assert times == [at]


def test_a_packets_time_leaves_out_the_work_on_another(fake):
    def slow_work(_, at):
        times.append(at)
        fake.now += 1

    times = []
    read_each([source_of(slow_work), source_of(slow_work)])
    assert times == [10, 10]


@pytest.mark.skipif(not event_loop.IS_LINUX, reason="Only Linux notes the times of a stream's packets.")
def test_a_packet_that_is_read_late_has_the_time_of_its_arrival():
    def is_noted():
        times = []
        source = Source(ours.recvmsg, lambda _, at: times.append(at), pytest.fail, clock())
        time.sleep(0.002)
        theirs.send(b"a")
        select.select([ours], [], [])
        time.sleep(0.002)
        before_reading = clock()
        read_each([source])
        return times[0] < before_reading

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        note_arrivals(ours)
        with listener.accept()[0] as theirs:
            assert any(is_noted() for _ in range(1000))  # the kernel takes a moment to start


@pytest.mark.parametrize(
    ("streams", "has_times", "ms"), [(16, True, 0.4), (256, True, 1), (4096, True, 2), (4096, False, 0.4)]
)
def test_a_pause_is_long_only_if_it_changes_no_packets_time(streams, has_times, ms):
    assert pause_for(16000, streams, has_times=has_times) == pytest.approx(ms / 1000)


@pytest.mark.parametrize("has_epoll", [False, True][: 1 + event_loop.IS_LINUX])
@pytest.mark.parametrize(("packets_per_s", "pauses"), [(4000, False), (16000, True)])
def test_only_a_busy_loop_pauses_between_looks_at_its_sockets(fake, monkeypatch, has_epoll, packets_per_s, pauses):
    async def load():
        loop = asyncio.get_running_loop()
        loop.add_reader(ours, pytest.fail)
        loop.sources[ours.fileno()] = Source(ours.recvmsg, lambda packet, _: packets.append(packet), pytest.fail, 0)
        for _ in range(packets_per_s // 16):
            fake.now += 1 / packets_per_s
            theirs.send(b"a")
            await asyncio.sleep(0)
        for _ in range(10):  # a loop that has work to do never pauses
            await asyncio.sleep(0.005)

    monkeypatch.setattr(event_loop, "IS_LINUX", has_epoll)
    (ours, theirs), packets = socket.socketpair(), []
    with ours, theirs, asyncio.Runner(loop_factory=StreamLoop) as runner:
        runner.run(load())
    assert (len(packets), bool(fake.pauses)) == (packets_per_s // 16, pauses)
