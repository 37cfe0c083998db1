"""Opens a run's server for any suite: finds its backend and a request that it takes, and reports what it is."""

import asyncio
import json
import secrets
import socket
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from bench.engines.servers.connection import Connection, connect
from bench.engines.servers.counters import Counters, beyond_ours
from bench.engines.servers.discovery import UnknownModel, discover, facts_of, require_room, wait_until_healthy
from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.event_loop import StreamLoop
from bench.engines.servers.generation import Options, Refused
from bench.measure.context import Context
from bench.spec.events import Caution, Correction, Resolved, ServerReady, SwitchServer
from bench.spec.servers import ServedSettings, Server

PROBE = "Count from 1 to 5."
_WRONG_NAME = (400, 404, 422)


@dataclass(frozen=True)
class Opened:
    endpoint: Endpoint
    facts: dict[str, Any]
    counters: Counters  # from before our first request, if it had any by then
    asked: Options  # before any was refused


def connected(settings: ServedSettings, server: Server) -> AbstractAsyncContextManager[Connection]:
    return connect(server, settings.request_timeout_s, settings.silence_timeout_s)


def take_turns(bench: Context) -> bool:
    """Whether the run has two launched servers. They share their devices, so each must be started for its turn."""
    return all(server and server.launch for server in (bench.server, bench.baseline))


def start_turn(bench: Context, server: Server, *, is_baseline: bool) -> Server:
    """Has one of two launched servers started in place of the other. Returns it with its new address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    bench.emit(SwitchServer(is_baseline, port))
    return replace(server, url=f"http://127.0.0.1:{port}")


async def open_server(
    settings: ServedSettings,
    bench: Context,
    connection: Connection,
    options: Options,
    *,
    stream: bool = False,
    prefer_token_ids: bool = False,
) -> Opened:
    """A first request settles what the server takes. `stream` says whether the run's requests will be streamed."""
    await wait_until_healthy(connection, bench.progress, connection.server.start_timeout_s)
    bench.emit(ServerReady())
    backend = await discover(connection, settings.engine, settings.model)
    is_raw = settings.api == "completions" or (settings.api == "auto" and prefer_token_ids and backend.takes_token_ids)
    asked = replace(
        options,
        chat=not is_raw,
        may_drop_chat=settings.api == "auto",
        extra_body=json.loads(settings.extra_body or "{}"),
    )
    endpoint = Endpoint(backend, replace(asked, chat=asked.chat or not backend.has_raw_completions), settings.keep_text)
    counters = await backend.counters()
    await _first_request(endpoint, stream)
    if (behind_gateway := backend.identified_by(endpoint.fingerprint)) is not backend:
        endpoint.backend = behind_gateway
        await endpoint.probe(PROBE, stream=stream)
    if counters.output_tokens is None:  # some appear with the first request, or once that has loaded the model
        counters = replace(await endpoint.backend.counters(), running=counters.running)
    facts = await facts_of(endpoint.backend, endpoint.fingerprint)
    if endpoint.options.left_out:
        facts["refused_fields"] = ", ".join(sorted(endpoint.options.left_out))
    require_room(facts, settings.longest_request())
    return Opened(endpoint, facts, counters, asked)


async def _first_request(endpoint: Endpoint, stream: bool) -> None:
    """A name that the server does not list is believed only if the server refuses a made-up one."""
    backend = endpoint.backend
    is_unlisted = backend.site.models and backend.model not in backend.site.models
    try:
        await endpoint.probe(PROBE, stream=stream)
    except Refused as refused:
        if is_unlisted and refused.refusal.status in _WRONG_NAME:
            evidence = f" in its list, and gave {endpoint.reasons([refused.refusal])}"
            raise UnknownModel(backend.site, backend.model, evidence) from None
        raise
    if is_unlisted:
        made_up = replace(endpoint, backend=replace(backend, model=f"no-such-model-{secrets.token_hex(4)}"))
        try:
            await made_up.probe(PROBE, stream=stream)
        except Refused as refused:
            if refused.refusal.status not in (*_WRONG_NAME, 401, 403):
                raise
        else:
            raise UnknownModel(backend.site, backend.model)


def report(bench: Context, opened: Opened) -> None:
    """Reports what the server is, and where the run's requests differ from those that were asked for."""
    backend, options, asked = opened.endpoint.backend, opened.endpoint.options, opened.asked
    bench.emit(Resolved(settings={"engine": backend.engine, "model": backend.model}))
    bench.emit(Resolved(settings={"api": "chat" if options.chat else "completions"}))
    bench.facts(opened.facts)
    if options.chat and not asked.chat:
        bench.warn("This server applies the chat template to completions too, so the run is stored as api=chat.")
    if asked.ignore_eos and not options.ignore_eos:
        bench.warn("The server refuses ignore_eos, so it was left out, and replies may be shorter than asked.")
    if not options.can_be_greedy:
        bench.emit(Resolved(settings={"temperature": options.temperature}))
        bench.warn("The model takes no temperature, so it sampled at its own. The run is stored as temperature=1.")
    if options.keep_sampling:
        return
    if is_neutral := any(value is not None for value in backend.neutral_sampling.values()):
        bench.facts({"sampling_defaults": "turned off"})
    reason = "sampled requests now turn off the server's and the model's own top_k, min_p and penalties"
    bench.emit(Correction("neutral_sampling", reason if asked.temperature else "", is_used=is_neutral))


async def report_others(bench: Context, opened: Opened) -> None:
    """Marks the run as disturbed if the server's counters show work that was not ours."""
    before, after, ours = opened.counters, await opened.endpoint.backend.counters(), opened.endpoint.tally
    output = beyond_ours(before.output_tokens, after.output_tokens, ours.output_tokens, ours.requests)
    prompt = beyond_ours(before.prompt_tokens, after.prompt_tokens, ours.prompt_tokens, ours.requests)
    others = None if output is None else output + (prompt or 0)
    bench.facts({"others_tokens": others if others or ours.is_exact else None})
    if output or prompt:
        evidence = f"it read {prompt or 0:,} and generated {output or 0:,} tokens that were not ours"
    elif before.running:
        evidence = f"it was at work on {before.running:g} other requests when the run began"
    else:
        return
    message = (
        f"Disturbed: others used the server ({evidence}), so these timings raise no alert. Run it when it is idle."
    )
    bench.emit(Caution(message, disturbed=True))


@contextmanager
def serving(
    settings: ServedSettings, bench: Context, options: Options, *, stream: bool = False, prefer_token_ids: bool = False
) -> Iterator[tuple[asyncio.Runner, Opened]]:
    """Opens the run's one server. Gives the event loop in which to send it requests, too."""
    assert bench.server is not None
    settings.check_against(bench.server)
    with asyncio.Runner(loop_factory=StreamLoop) as loop:
        resources = AsyncExitStack()
        try:
            connection = loop.run(resources.enter_async_context(connected(settings, bench.server)))
            opened = loop.run(
                open_server(settings, bench, connection, options, stream=stream, prefer_token_ids=prefer_token_ids)
            )
            report(bench, opened)
            yield loop, opened
        finally:
            loop.run(_cancel_others())
            loop.run(resources.aclose())


async def _cancel_others() -> None:
    """When one request has failed the run, the others are still under way."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
