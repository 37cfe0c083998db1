"""Sends the loads that a profile picks: those of a sweep, or of a search for the capacity."""

import asyncio
from asyncio import Runner
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile, tee
from math import inf
from statistics import median
from typing import TypeVar

import numpy as np

from bench.engines.servers.connection import Unreachable, clock
from bench.engines.servers.counters import DRAFTED
from bench.engines.servers.discovery import is_gone
from bench.engines.servers.endpoint import Endpoint, refusal_of
from bench.engines.servers.generation import Options, Refusal
from bench.engines.servers.reply import Reply
from bench.engines.servers.spreading import processes_for, spread
from bench.engines.servers.traffic import Driven
from bench.measure.context import Context
from bench.measure.power import Meter
from bench.spec.common import MAX_REQUESTS
from bench.spec.display import point_label
from bench.spec.errors import RunError
from bench.spec.events import Correction, Resolved
from bench.spec.schemas import expected_by
from bench.suites.server_up import SERVER_GONE
from bench.suites.serving import report_others, serving
from bench.suites.throughput.served.brake import Brake
from bench.suites.throughput.served.capacity.start import IDLE_REQUESTS, begin_search
from bench.suites.throughput.served.loads import LOAD, OUT_OF_TIME, Load, Readings, by_load, named
from bench.suites.throughput.served.profiles import Profile, Sweep, is_overloaded, sweeps
from bench.suites.throughput.served.records import request_records
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.traffic.sending import Conversation, prepare, send_sessions
from bench.suites.throughput.served.traffic.sessions import Session, Traffic
from bench.suites.throughput.served.traffic.sources import own_requests, traffic_for, with_route
from bench.suites.throughput.served.traffic.trace import TraceTraffic
from storage.records import Detail, Params, Sample, now

T = TypeVar("T")

PROGRESS_SECONDS = 5
WARM_UP_TOKENS = 8
WARM_UP_ARRIVALS = 2
PREPARE_SECONDS = 1.0  # for a load that may be far too large to build before it starts
RESERVE_SECONDS = (5, 60)  # of the run's time, a tenth within these bounds is kept for working out the results


@dataclass(frozen=True)
class Measured:
    records: list[Sample | Detail] = field(repr=False)  # some Pythons build the repr of a task's result
    driven: Driven

    @cached_property
    def load(self) -> Load:
        return by_load([each for each in self.records if isinstance(each, Sample)])[0]

    @property
    def failures(self) -> list[Refusal]:
        return [refusal_of(reply) for reply in self.driven.replies.values() if reply.error]


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    assert bench.server is not None
    seconds = min(settings.timeout_s, bench.server.seconds_allowed(now()))
    deadline = clock() + seconds - min(max(seconds / 10, RESERVE_SECONDS[0]), RESERVE_SECONDS[1])
    meter = Meter(bench.measured_gpus, bench.warn)
    bench.facts(meter.facts())
    options = Options(
        temperature=settings.temperature,
        ignore_eos=settings.ignore_eos,
        show_special_tokens=True,
        use_cache=bool(settings.shared_prefix_tokens or settings.trace),
    )
    rows = own_requests(bench)
    with serving(with_route(settings, rows), bench, options, stream=True, prefer_token_ids=not rows) as (loop, opened):
        endpoint = opened.endpoint
        bench.emit(Resolved(settings={"ignore_eos": endpoint.options.ignore_eos}))
        traffic = loop.run(traffic_for(settings, bench, endpoint, opened.facts.get("context")))
        overloads = list[tuple[str, str]]()
        fit_simple_formula: list[bool] = []  # of each reply that has results
        for measured in _loads(settings, bench, loop, endpoint, traffic, meter, deadline):
            if isinstance(measured, Sample):
                yield measured
                break
            yield from measured.records
            failures, replies = measured.failures, measured.driven.replies.values()
            failed = f"{len(failures)} of {len(replies)} requests failed at {point_label(named(measured.load.point))}"
            if not is_overloaded(settings, measured.load):
                stall = measured.driven.longest_stall_seconds
                fit_simple_formula += (reply.tokens.fits_simple_formula(stall) for reply in replies if not reply.error)
                if failures:
                    bench.warn(f"{failed}: {endpoint.reasons(failures)}. They are left out of the latencies.")
            else:
                overloads.append((f"{failed}: {endpoint.reasons(failures)}.", endpoint.advice(failures)))
        if not fit_simple_formula:
            failed, advice = overloads[0]
            advice = advice or "If the server is overloaded, lower the load."
            raise RunError(f"{failed} That is more than max_error_rate allows, so the run has no results. {advice}")
        effect = "" if settings.is_search else " That load has no latencies or speeds, and no heavier one was sent."
        for failed, advice in overloads[-1:] if settings.is_search else overloads:
            bench.warn(f"{failed}{effect} {advice}".strip())
        _report_corrections(settings, bench, endpoint.options, traffic, fit_simple_formula)
        loop.run(report_others(bench, opened))


def _loads(
    settings: Settings,
    bench: Context,
    loop: Runner,
    endpoint: Endpoint,
    traffic: Traffic,
    meter: Meter,
    deadline: float,
) -> Iterator[Measured | Sample]:
    """Each load that the profiles pick. If the server stops or the time runs out, a last sample says where."""
    groups, has_results = sweeps(settings, endpoint.connection.server.max_concurrency), False

    def in_time(work: Awaitable[T]) -> T:
        """A run without results has nothing to lose, and goes on until it is stopped."""
        return loop.run(_within(deadline - clock() if has_results else None, work))

    for points in groups:
        where, last = points[0], None
        try:
            profile = in_time(_profile(settings, bench, endpoint, traffic, points, len(groups)))
            while point := profile.next_point(last):
                where = point
                yield (measured := in_time(_measure(settings, bench, endpoint, traffic, point, meter, profile)))
                last = measured.load
                has_results = has_results or not is_overloaded(settings, last)
                if last.failures and loop.run(is_gone(endpoint.connection)):
                    yield Sample("all", SERVER_GONE, "failed", 1, point)
                    return
        except (Unreachable, _OutOfTime) as error:
            if not has_results:
                raise
            yield Sample("all", OUT_OF_TIME if isinstance(error, _OutOfTime) else SERVER_GONE, "failed", 1, where)
            return


class _OutOfTime(Exception):
    pass


async def _within(seconds: float | None, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise _OutOfTime from None
        raise


async def _profile(
    settings: Settings, bench: Context, endpoint: Endpoint, traffic: Traffic, points: list[Params], groups: int
) -> Profile:
    if not settings.is_search:
        return Sweep(settings, points)
    bench.progress("Timing the idle server")
    shape = settings.sweep_of(points[0])
    conversations = await prepare(endpoint, traffic.sessions(shape, IDLE_REQUESTS))
    _, driven = await send_sessions(endpoint, conversations, 1, max_failures=IDLE_REQUESTS)
    return begin_search(settings, bench, shape, list(driven.replies.values()), groups, traffic.mean_turns)


async def _measure(
    settings: Settings,
    bench: Context,
    endpoint: Endpoint,
    traffic: Traffic,
    point: Params,
    meter: Meter,
    profile: Profile,
) -> Measured:
    where = point_label(named(point))
    count = traffic.size(point)
    concurrency = int(point.get("concurrency", endpoint.connection.server.max_concurrency))
    sessions = list(traffic.sessions(point, count)) if "rate" in point else traffic.sessions(point, count)
    conversations, arrivals = await _scheduled(settings, endpoint, profile, point, sessions)

    bench.progress(f"Warm-up at {where}")
    users = min(concurrency, WARM_UP_ARRIVALS) if arrivals else concurrency
    tokens = min(settings.usual_tokens, max(WARM_UP_TOKENS, endpoint.options.fewest_tokens))
    turns = takewhile(lambda pair: pair[0] < users or pair[1].fills_cache, enumerate(traffic.warm_up(point)))
    warm_up = (Session((replace(turn, output_tokens=tokens),)) for _, turn in turns)
    _, warmed = await send_sessions(endpoint, await prepare(endpoint, warm_up), users, max_failures=users)
    unloaded = [reply for reply in warmed.replies.values() if arrivals and not reply.error]
    paces = [reply.tpot_ms for reply in unloaded if reply.tpot_ms]

    before, tolerated = (
        await endpoint.backend.counters(),
        settings.tolerated_failures(point, 0 if settings.is_timed(point) and not settings.trace else count),
    )
    brake = _brake(settings, count, sessions if "rate" in point else (), unloaded, tokens)
    async with spread(endpoint.connection, processes_for(min(concurrency, count))) as clients:
        with bench.watching(named(point), clients=clients.pids), meter.reading() as power:
            exchanges, driven = await send_sessions(
                replace(endpoint, stream=clients.stream),
                conversations,
                concurrency,
                arrivals,
                think_s=settings.think_s,
                duration_s=settings.duration_s,
                max_failures=tolerated,
                max_failure_share=settings.max_error_rate,
                may_be_too_long=bool(settings.trace),
                observer=brake,
                on_second=_progress(settings, bench, point, count),
            )
        driven = await clients.worst(driven)
    if isinstance(traffic, TraceTraffic):
        exchanges = traffic.report(bench, endpoint, exchanges)
        driven = replace(driven, replies=dict(enumerate(each.reply for each in exchanges)))
    elif (
        settings.duration_s
        and not settings.is_search
        and len(exchanges) == count != settings.requests
        and (settings.is_timed(point) or count == MAX_REQUESTS)
    ):
        bench.warn(f"At {where}, the load ended before duration_s, since it can hold only {count:,} requests.")
    drafted = (await endpoint.backend.counters()).drafting_since(before).get(DRAFTED)
    succeeded = [reply for reply in driven.replies.values() if not reply.error]
    counts = [reply.tokens.count for reply in succeeded]
    readings: Readings = {
        "client_lag_ms": driven.lag_ms,
        "client_cpu": driven.cpu,
        "frame_tokens": traffic.frame_tokens,
        "drafted": drafted or sum(reply.drafting.get(DRAFTED, 0) for reply in succeeded) or None,
        "capped": float(driven.held_back > len(exchanges) / 10) if arrivals else None,
        "sent_ignore_eos": float(endpoint.options.ignore_eos),
        "warm_up_ttft_ms": median(reply.ttft_ms for reply in unloaded) if unloaded else None,
        "warm_up_tpot_ms": median(paces) if paces else None,
        "gpu_tokens": sum(filter(None, counts)) if power and all(counts) else None,
        "piled_up": 1.0 if brake and brake.has_piled_up else None,
    }
    whole = (readings | profile.readings(point) | power).items()
    samples = (Sample("all", LOAD, metric, value, point) for metric, value in whole if value is not None)
    return Measured([*request_records(settings, endpoint, point, exchanges), *samples], driven)


def _brake(
    settings: Settings, count: int, sessions: Iterable[Session], unloaded: list[Reply], warm_up_tokens: int
) -> Brake | None:
    """`sessions` are those of a rate, and `unloaded` the replies of its warm-up. Other fixed loads cannot pile up."""
    if not (settings.rate or settings.is_search):
        return None
    asked = [turn.output_tokens for session in sessions for turn in session.turns] or [warm_up_tokens]
    idle_ms = [
        reply.ttft_ms + median(asked) * reply.tpot_ms
        if reply.tpot_ms
        else reply.e2e_ms * median(asked) / warm_up_tokens
        for reply in unloaded
    ]
    return Brake(settings, count, median(idle_ms or [1000]) / 1000, int(np.quantile(asked, 0.98)))


async def _scheduled(
    settings: Settings, endpoint: Endpoint, profile: Profile, point: Params, sessions: Iterable[Session]
) -> tuple[Iterator[Conversation], Iterable[float] | None]:
    """Also when each session starts, or None if users start them. The rate counts every turn as a request."""
    if settings.trace:
        conversations, again = tee(await prepare(endpoint, sessions, PREPARE_SECONDS))
        return conversations, (each.session.start_s or 0.0 for each in again)
    if "rate" not in point:
        return await prepare(endpoint, sessions, PREPARE_SECONDS if settings.is_timed(point) else inf), None
    listed = list(sessions)
    rate = float(point["rate"]) * len(listed) / sum(len(session.turns) for session in listed)
    return await prepare(endpoint, listed), profile.arrivals(point, len(listed), rate)


def _progress(settings: Settings, bench: Context, point: Params, count: int) -> Callable[[int], None]:
    """Tells of the load's start now, and gives the function that tells of each further tenth, or sooner if slow."""
    start, seconds = clock(), settings.duration_s if settings.is_timed(point) else 0
    told = -1, 0, start  # the last tenth, count and time

    def tell(done: int) -> None:
        nonlocal told
        share = min(1, max(done / count, (clock() - start) / (seconds or inf)))
        if int(10 * share) > told[0] or (done > told[1] and clock() - told[2] >= PROGRESS_SECONDS):
            told = int(10 * share), done, clock()
            words = (
                f"{done} requests in {share * seconds:.0f} of {seconds:g} s"
                if seconds
                else f"{done} of {count} requests"
            )
            bench.progress(f"At {point_label(named(point))}: {words}", share)

    tell(0)
    return tell


def _report_corrections(
    settings: Settings, bench: Context, options: Options, traffic: Traffic, fit_simple_formula: list[bool]
) -> None:
    reason = "time per token now allows for bundled, hidden and textless tokens, and for a late end of the stream"
    bench.emit(Correction("token_timing", reason if sum(fit_simple_formula) < len(fit_simple_formula) / 2 else ""))
    reason = "rates under arrivals now leave out the wait for the last replies"
    bench.emit(Correction("arrival_rates", reason, is_used=bool(settings.rate)))
    if expected_by(options.extra_body):
        reason = "a reply that is to be JSON or a call of a tool now stops at its end token"
        bench.emit(Correction("natural_end", reason if options.ignore_eos else ""))
    for correction in traffic.corrections():
        bench.emit(correction)
