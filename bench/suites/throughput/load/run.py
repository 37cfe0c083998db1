import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import pairwise

from bench.engines.servers.connection import connect
from bench.engines.servers.protocols import Prompt
from bench.engines.servers.reply import Reply
from bench.measure.context import Context
from bench.measure.power import Meter
from bench.spec.display import point_label
from bench.spec.errors import RunError
from bench.suites.throughput.load.loads import GAP, LOAD, REQUEST
from bench.suites.throughput.load.prompts import Source
from bench.suites.throughput.load.session import Session
from bench.suites.throughput.load.settings import Settings
from bench.suites.throughput.load.traffic import Driven, drive, poisson_arrivals
from storage.records import Detail, Params, Sample

WARM_UP_TOKENS = 8
WARM_UP_ARRIVALS = 2
MAX_GAPS = 20_000  # of a point, drawn at random; the details have them all


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    assert bench.server is not None
    settings.check_against(bench.server)
    points, meter = settings.points(bench.server.max_concurrency), Meter(bench.warn)
    bench.facts(meter.facts())
    with asyncio.Runner() as loop:
        resources = AsyncExitStack()
        try:
            connection = loop.run(resources.enter_async_context(connect(bench.server, settings.request_timeout_s)))
            session = loop.run(Session.open(settings, bench, connection))
            source = loop.run(session.prompt_source())
            source.make(min(settings.prompt_tokens), 0)  # so that one that is too short fails before any load
            for point in points:
                yield from _records(session, source, point, *loop.run(_load(session, source, point, meter)))
            loop.run(session.report_others())
        finally:
            loop.run(resources.aclose())


async def _load(
    session: Session, source: Source, point: Params, meter: Meter
) -> tuple[list[Prompt], Driven, dict[str, float]]:
    settings, bench, where = session.settings, session.bench, point_label(point)
    length, count = int(point.get("prompt_tokens", 0)), settings.requests_at(point)
    concurrency = int(point.get("concurrency", session.endpoint.connection.server.max_concurrency))
    arrivals = poisson_arrivals(count, float(point["rate"]), random.Random(settings.seed)) if settings.rate else None
    prompts = [source.make(length, index) for index in range(count)]
    requests = [await session.endpoint.request(prompt, settings.output_tokens) for prompt in prompts]

    bench.progress(f"Warm-up at {where}")
    users = min(concurrency, WARM_UP_ARRIVALS) if arrivals else concurrency
    tokens = min(settings.output_tokens, WARM_UP_TOKENS)
    warm_up = [await session.endpoint.request(source.make(length, index), tokens) for index in range(users)]
    await drive(session.send, warm_up, users, max_failures=users, on_second=lambda _: None)

    told = set[int]()

    def tell(done: int) -> None:
        if 10 * done // count not in told:
            told.add(10 * done // count)
            bench.progress(f"At {where}: {done} of {count} requests", done / count)

    tell(0)
    with meter.reading() as readings:
        driven = await drive(
            session.send, requests, concurrency, arrivals, max_failures=_tolerated(settings, count), on_second=tell
        )
    return prompts, driven, readings


def _tolerated(settings: Settings, count: int) -> int:
    return int(round(settings.max_error_rate * count, 9))


def _records(
    session: Session,
    source: Source,
    point: Params,
    prompts: Sequence[Prompt],
    driven: Driven,
    readings: dict[str, float],
) -> Iterator[Sample | Detail]:
    settings, start = session.settings, min(reply.due for reply in driven.replies.values())
    gaps: list[tuple[str, float]] = []
    for index, reply in driven.replies.items():
        case = f"request-{index + 1}"
        words = {"prompt_words": len(str(prompts[index]).split())} if settings.prompts else {}
        for metric, value in (measures(reply, start) | words).items():
            if value is not None:
                yield Sample(case, REQUEST, metric, float(value), point)
        data: dict[str, object] = {"prompt": prompts[index]} if settings.prompts else {}
        data |= {
            "output": "".join(reply.pieces),
            "chunk_ms": [round(1000 * (t - reply.sent), 2) for t in reply.chunk_times],
        }
        if reply.error:
            yield Detail(case, REQUEST, "failure", {"error": session.reasons([reply]), **data}, point)
        else:
            yield Detail(case, REQUEST, "reply", data, point)
            gaps += ((case, 1000 * (later - earlier)) for earlier, later in pairwise(reply.chunk_times))
    for case, gap in gaps if len(gaps) <= MAX_GAPS else random.Random(settings.seed).sample(gaps, MAX_GAPS):
        yield Sample(case, GAP, "chunk_gap_ms", gap, point)

    failed = [reply for reply in driven.replies.values() if reply.error]
    whole = {"client_lag_ms": driven.lag_ms, "client_cpu": driven.cpu, "frame_tokens": source.frame_tokens, **readings}
    if readings:
        whole["gpu_tokens"] = sum(reply.tokens for reply in driven.replies.values() if not reply.error)
    yield from (Sample("all", LOAD, metric, value, point) for metric, value in whole.items() if value is not None)
    if failed:
        how_many = f"{len(failed)} of {len(driven.replies)} requests"
        news = f"{how_many} failed at {point_label(point)}: {session.reasons(failed)}."
        if len(failed) > _tolerated(settings, len(prompts)):
            raise RunError(
                f"{news} The rest would flatter the server, so the run has no results. Lower the load, or raise "
                f"max_error_rate.{session.advice(failed)}"
            )
        session.bench.warn(f"{news} They are left out of the latencies.")


def measures(reply: Reply, start: float) -> dict[str, float | None]:
    """None where it is unknown. A request that failed has no latencies."""
    always: dict[str, float | None] = {
        "failed": reply.error is not None,
        "sent_s": reply.sent - start,
        "ended_s": reply.ended - start,
        "wait_ms": 1000 * (reply.sent - reply.due),
    }
    if reply.error:
        return always
    first = reply.chunk_times[0]
    # A model that keeps its reasoning to itself made those tokens before the first one that we saw.
    streamed = reply.tokens - (reply.reasoning_tokens if reply.answer_at == first else 0)
    # If much of the reply came at once, as from a proxy that buffers, the time after that says nothing of its pace.
    chunks, in_first_packet = len(reply.chunk_times), reply.chunk_times.count(first)
    buffered = in_first_packet > 1 and in_first_packet >= chunks / 3
    paced = streamed > 1 and chunks > 1 and not buffered
    return always | {
        "ttft_ms": 1000 * (first - reply.sent),
        "first_answer_ms": reply.answer_at and 1000 * (reply.answer_at - reply.sent),
        "tpot_ms": 1000 * (reply.ended - first) / (streamed - 1) if paced else None,
        "e2e_ms": 1000 * (reply.ended - reply.sent),
        "output_tokens": reply.tokens,
        "chunks": len(set(reply.chunk_times)),  # those in one packet count as one
        "estimated": reply.output_tokens is None,
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
    }
