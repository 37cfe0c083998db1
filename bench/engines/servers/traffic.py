"""Sends requests as a fixed number of users would, or as they arrive, and watches whether we keep up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Protocol

from bench.engines.servers.connection import Request, clock
from bench.engines.servers.lag import Watch
from bench.engines.servers.reply import Reply

# Users start this far apart, over a second at most. All at once, they would queue inside the client.
START_GAP_SECONDS = 0.004


@dataclass(frozen=True)
class Driven:
    # In the order of the requests; some are absent if the load was given up. Python 3.11's Runner makes the repr of a
    # result, which for every chunk takes seconds.
    replies: dict[int, Reply] = field(repr=False)
    lag_ms: float | None
    cpu: float  # the share of a core that the client used
    longest_stall_seconds: float  # the longest that the client can have left a chunk unread
    held_back: int  # the requests that had to wait for a place


class Script(Protocol):
    """The requests of one session, each of which may depend on the replies before it."""

    async def next_request(self) -> Request | None:
        """None when the session is over."""

    def take(self, reply: Reply) -> None: ...


class Observer(Protocol):
    """Follows a load. Each method answers whether the load has shown enough, so that no more is sent."""

    def arrived(self, now: float) -> bool: ...

    def replied(self, reply: Reply) -> bool: ...


@dataclass
class _Single:
    unsent: Request | None

    async def next_request(self) -> Request | None:
        return self.unsent

    def take(self, reply: Reply) -> None:
        self.unsent = None


async def drive(
    send: Callable[[Request, float], Awaitable[Reply]],
    requests: Sequence[Request],
    concurrency: int,
    arrivals: Sequence[float] | None = None,
    *,
    max_failures: int,
    on_second: Callable[[int], None],
) -> Driven:
    """Sends requests that do not depend on one another."""
    scripts = map(_Single, requests)
    return await drive_sessions(send, scripts, concurrency, arrivals, max_failures=max_failures, on_second=on_second)


async def drive_sessions(
    send: Callable[[Request, float], Awaitable[Reply]],
    scripts: Iterable[Script],
    concurrency: int,
    arrivals: Iterable[float] | None = None,
    *,
    think_seconds: float = 0.0,
    seconds: float = inf,
    max_failures: int,
    max_failure_share: float = 0.0,
    has_failed: Callable[[Reply], bool] = lambda reply: reply.error is not None,
    observer: Observer | None = None,
    on_second: Callable[[int], None],
) -> Driven:
    """At most `concurrency` requests are open at once. After too many failures no more are sent.

    Sessions start at their `arrivals`. Without those, each user starts a session when their last one ends. After
    `seconds`, users start no session, and sessions no later turn. Failures are too many when they exceed both
    `max_failures` and `max_failure_share` of the replies.
    """
    replies: dict[int, Reply] = {}
    unsent, indexes, failures, held_back = iter(scripts), count(), 0, 0
    places, has_given_up = asyncio.Semaphore(concurrency), False

    async def session(script: Script, due: float | None = None) -> None:
        nonlocal failures, held_back, has_given_up
        thought_until = 0.0
        while not has_given_up and thought_until < deadline and (request := await script.next_request()) is not None:
            if thought_until > clock():
                await asyncio.sleep(thought_until - clock())
            index, due = next(indexes), due or clock()
            held_back += places.locked()
            has_given_up |= bool(observer and observer.arrived(due))
            async with places:
                if has_given_up:
                    return
                reply = replies[index] = await send(request, due)
                failures += has_failed(reply)
                has_given_up |= failures > max(max_failures, round(max_failure_share * len(replies), 9))
                has_given_up |= bool(observer and observer.replied(reply))
            script.take(reply)
            thought_until, due = clock() + think_seconds, None

    async def user(delay: float) -> None:
        await asyncio.sleep(delay)
        while not has_given_up and clock() < deadline and (script := next(unsent, None)):
            await session(script)

    with Watch(lambda: on_second(len(replies))) as watch:
        start = clock()
        deadline = start + seconds
        async with asyncio.TaskGroup() as group:
            if arrivals is None:
                for number in range(concurrency):
                    group.create_task(user(number * min(START_GAP_SECONDS, 1 / concurrency)))
            for offset, script in zip(arrivals or (), unsent, strict=False):
                if has_given_up:
                    break
                await asyncio.sleep(start + offset - clock())
                group.create_task(session(script, min(start + offset, clock())))
    return Driven(dict(sorted(replies.items())), *watch.strain, held_back)
