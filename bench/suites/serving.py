"""Meets a run's server, and reports what it turned out to be."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from bench.engines.servers.connection import Connection, connect
from bench.engines.servers.counters import Counters, read_counters
from bench.engines.servers.discovery import Found, discover, wait_until_healthy
from bench.engines.servers.protocols import Endpoint
from bench.measure.context import Context
from bench.spec.events import Resolved
from bench.spec.servers import ServedSettings

_CACHE_FACTS = ("enable_prefix_caching", "block_size", "cache_dtype", "num_gpu_blocks")


async def meet(settings: ServedSettings, bench: Context, connection: Connection) -> tuple[Found, Counters]:
    await wait_until_healthy(connection, bench.progress, connection.server.start_timeout_s)
    found, counters = await discover(connection, settings.engine, settings.model), await read_counters(connection)
    bench.emit(Resolved(settings={"engine": found.engine, "model": found.model}))
    cache = {name: counters.cache_settings[name] for name in _CACHE_FACTS if name in counters.cache_settings}
    bench.facts(found.facts | cache)
    found.require_room(settings.longest_request())
    return found, counters


def answering(
    settings: ServedSettings, bench: Context, connection: Connection, found: Found, temperature: float = 0.0
) -> Endpoint:
    """For real prompts, whose answers end where the model ends them."""
    chat = settings.api != "completions"
    bench.emit(Resolved(settings={"api": "chat" if chat else "completions"}))
    return Endpoint(connection, found, chat, temperature, False, False, settings.extra_body)


@contextmanager
def asking(settings: ServedSettings, bench: Context) -> Iterator[tuple[asyncio.Runner, Endpoint]]:
    """The run's server for greedy answers, and the loop to ask it in."""
    assert bench.server is not None
    settings.check_against(bench.server)
    with asyncio.Runner() as loop:
        resources = AsyncExitStack()
        try:
            connection = loop.run(resources.enter_async_context(connect(bench.server, settings.request_timeout_s)))
            yield loop, answering(settings, bench, connection, loop.run(meet(settings, bench, connection))[0])
        finally:
            loop.run(resources.aclose())
