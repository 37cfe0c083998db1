"""A load whose streams are read by several processes."""

import asyncio
import json
import os
import signal
import threading
from types import SimpleNamespace

import psutil
import pytest

from bench.engines.servers import spreading
from bench.engines.servers.backends.openai import PlainOpenAi
from bench.engines.servers.connection import Request, clock, connect
from bench.engines.servers.spreading import processes_for, spread
from bench.engines.servers.traffic import Driven
from bench.spec.errors import RunError
from bench.spec.servers import Server
from bench.suites.throughput.served import run
from storage.records import Result
from tests.support.helpers import only
from tests.support.loads import measure, write_rows
from tests.support.mock_server import mock_server

BODY = b'{"model": "mock", "messages": [{"role": "user", "content": "a"}], "max_tokens": 5, "stream": true}'
REQUEST = Request("/v1/chat/completions", BODY, PlainOpenAi.read_chunk, 5)


@pytest.mark.parametrize(
    ("streams", "cores", "processes"),
    [(1, 64, 1), (256, 64, 1), (257, 4, 2), (1024, 1, 1), (1024, 3, 1), (1024, 64, 4)],
)
def test_only_many_streams_on_many_cores_get_more_processes(streams, cores, processes):
    assert processes_for(streams, cores) == processes


@pytest.fixture(scope="module")
def two_processes():
    """What came of two requests at once, and of two more after the second process was killed."""

    async def main(url):
        async with connect(Server(name="mock", url=url)) as connection, spread(connection, 2) as shared:
            found = {"began": clock(), "pids": shared.pids}
            found["replies"] = await asyncio.gather(shared.stream(REQUEST), shared.stream(REQUEST))
            patch.setattr(connection, "stream", lambda *_: asyncio.sleep(0))  # so that only the other has output
            found["later"] = (await asyncio.gather(shared.stream(REQUEST), shared.stream(REQUEST)))[1]
            found |= {"ended": clock(), "last_output": connection.last_output.value}
            found["driven"] = await shared.worst(Driven({}, None, 0, 0, 0))
            os.kill(shared.pids[0], signal.SIGKILL)
            streams = shared.stream(REQUEST), shared.stream(REQUEST)
            return found | {"after_kill": (await asyncio.gather(*streams, return_exceptions=True))[1]}

    with mock_server(seconds=0.02) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(spreading, "STREAMS_PER_PROCESS", 1)
        return asyncio.run(main(server.url))


def test_another_process_gives_the_same_reply(two_processes):
    ours, theirs = two_processes["replies"]
    assert (theirs.text, theirs.usage.output, theirs.tokens.count, theirs.error) == (ours.text, 5, 5, None)


def test_another_processes_times_are_on_our_clock(two_processes):
    reply = two_processes["later"]
    assert two_processes["began"] < reply.sent < reply.chunks[0].at <= reply.ended < two_processes["ended"]


def test_output_in_another_process_breaks_the_silence(two_processes):
    assert two_processes["last_output"] == two_processes["later"].chunks[-1].at


def test_another_processes_lag_counts(two_processes):
    assert two_processes["driven"].lag_ms is not None
    assert two_processes["driven"].cpu > 0


def test_the_death_of_another_process_fails_the_run(two_processes):
    assert isinstance(two_processes["after_kill"], RunError)


@pytest.fixture(scope="module")
def spread_sessions(tmp_path_factory):
    """A run of four users on two processes, each with a session of three turns."""

    async def ask(process, question, ask=spreading._Process.ask):
        if question and isinstance(question[0], Request):
            found.handed_over.append(json.loads(question[0].body))
        return await ask(process, question)

    def meet(_, body):
        if body["max_tokens"] == 12:  # so that the users' requests are open together
            users.wait(60)

    found, users = SimpleNamespace(handed_over=[], before=set(psutil.Process().children())), threading.Barrier(4)
    path = write_rows(tmp_path_factory.mktemp("talks"), [{"turns": [f"user {n}", "b", "c"]} for n in range(4)])
    with mock_server(refuse=meet) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(spreading, "STREAMS_PER_PROCESS", 1)
        patch.setattr(spreading._Process, "ask", ask)
        patch.setattr(run, "processes_for", lambda _: 2)
        found.events = measure(server, prompts=path, concurrency=[4], requests=12, think_s=0.01)
    found.bodies = [body for body in server.bodies if body["max_tokens"] == 12]
    return found


def test_a_run_on_two_processes_counts_every_turn(spread_sessions):
    counts = {
        each.params.get("turn"): each.n for each in only(Result, spread_sessions.events) if each.metric == "ttft_ms"
    }
    assert counts == {None: 12, 1: 4, 2: 4, 3: 4}


def test_a_later_turn_carries_the_replies_that_another_process_read(spread_sessions):
    assert {len(body["messages"]) for body in spread_sessions.handed_over} == {1, 3, 5}
    replies = [each["content"] for body in spread_sessions.bodies for each in body["messages"][1::2]]
    assert replies == [" secret-output" * 12] * 12


def test_a_run_on_two_processes_leaves_no_process(spread_sessions):
    assert set(psutil.Process().children()) <= spread_sessions.before
