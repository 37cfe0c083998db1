"""Where a load's figures are not what they seem."""

from collections.abc import Iterator, Sequence
from math import inf
from statistics import fmean, median, median_low
from typing import NamedTuple

from bench.measure.intervals import has_percentile
from bench.spec.display import number, points_label
from bench.spec.events import Caution
from bench.suites.throughput.served.by_turn import TURN
from bench.suites.throughput.served.dependence import independent
from bench.suites.throughput.served.loads import Load, named
from bench.suites.throughput.served.overload import outcome
from bench.suites.throughput.served.rates import mean_open, per_second
from bench.suites.throughput.served.settings import Settings

IDLE_CLIENT, FULL_CLIENT = 0.25, 0.9  # of a core
# The lag that is tolerated: in milliseconds, or as a share of the time to first token if that is more. A busy client
# is late because work queues up in it, which delays every chunk. An idle one merely wakes late now and then.
BUSY_LAG, IDLE_LAG = (4.0, 0.02), (10.0, 0.05)
BUNDLED = 1.5  # tokens a chunk
TEMPLATE_TOKENS = 16  # what a server may find cached beyond the frame that all prompts have


class _Found(NamedTuple):
    """A warning at one load. Loads with the same `text` share one warning, which names each in turn."""

    text: str  # with {at} for the points, and {figure} for their figures
    figure: str = ""
    disturbed: bool = False


def cautions(settings: Settings, loads: Sequence[Load]) -> Iterator[Caution]:
    by_text: dict[str, list[tuple[Load, _Found]]] = {}
    for load in loads:
        # A search overloads the server on purpose, and sizes its own loads.
        of_size = () if settings.is_search else _traffic(settings, load)
        for found in (*_client(load), *_outputs(load), *_prompts(settings, load), *of_size):
            by_text.setdefault(found.text, []).append((load, found))
    for text, own in by_text.items():
        at, figures = points_label(named(load.point) for load, _ in own), [found.figure for _, found in own]
        figure = "; ".join(figures) if len(set(figures)) > 1 else figures[0]
        yield Caution(text.format(at=at, figure=figure), own[0][1].disturbed)


def _client(load: Load) -> Iterator[_Found]:
    lag, cpu = load.overall("client_lag_ms") or 0, load.overall("client_cpu") or 0
    least_ms, share = IDLE_LAG if cpu < IDLE_CLIENT else BUSY_LAG
    if cpu > FULL_CLIENT or lag > max(least_ms, share * median_low(load.each("ttft_ms"))):
        cause, remedy = (
            ("was kept waiting for a CPU", "Give it a free core.")
            if cpu < IDLE_CLIENT
            else ("could not keep up", "Lower the load, or give it a free core.")
        )
        yield _Found(
            f"The client {cause} at {{at}} ({{figure}}). These timings are partly its own, and raise no alert. "
            f"{remedy}",
            f"{number(lag)} ms late, using {cpu:.0%} of a core",
            disturbed=True,
        )


def _outputs(load: Load) -> Iterator[_Found]:
    """Warnings if the replies were not as long as was asked, or did not come token by token."""
    outputs, paces = load.each("output_tokens"), load.each("tpot_ms")
    if len(outputs) < len(load.succeeded):
        yield _Found(
            "At {at}, the server sent no usable count of its tokens, and its chunks hold several each, so speeds and "
            "time per token are unknown. Have it report usage."
        )
        return
    # A client that is late by a good part of a token's time finds several chunks waiting, however they were sent.
    is_ours = any(_client(load)) or (bool(paces) and (load.overall("client_lag_ms") or 0) > median(paces) / 2)
    is_ours = is_ours and sum(outputs) <= BUNDLED * sum(load.each("events"))
    if any(load.each("estimated")):
        yield _Found(
            "Token counts are estimated at {at}: the server sent no usable count, so each chunk counted as one token. "
            "If a chunk holds several, speeds read too low."
        )
    elif (bundle := sum(outputs) / sum(load.each("chunks"))) > BUNDLED and not load.overall("drafted"):
        cause = (
            "The server sent them one by one, faster than the client read them."
            if is_ours
            else "The server sends several at a time or hides its reasoning, or a proxy buffers the stream."
        )
        yield _Found(
            f"At {{at}}, tokens came in bundles ({{figure}}). {cause} Time to first token is then that of the first.",
            f"{bundle:.1f} tokens to a chunk",
        )
    if (unpaced := sum("tpot_ms" not in r and r["output_tokens"] > 1 for r in load.succeeded)) > len(outputs) / 10:
        cause = (
            "the client read their chunks late, and all at once"
            if is_ours
            else "they came all at once, or their chunks do not account for their tokens"
        )
        yield _Found(
            f"At {{at}}, time per token is unknown for some replies ({{figure}}): {cause}.",
            f"{unpaced} of {len(outputs)}",
        )
    if not (fixed := [request for request in load.succeeded if "asked_tokens" in request]):  # JSON ends where it ends
        return
    made, asked = (fmean(request[name] for request in fixed) for name in ("output_tokens", "asked_tokens"))
    length = f"{number(made)} tokens on average, of {asked:.0f} asked for"
    if made < 0.95 * asked:
        cause = (
            "The server ignores ignore_eos, or has a lower limit of its own."
            if load.overall("sent_ignore_eos")
            else "Without ignore_eos, the model ends them when it likes."
        )
        yield _Found(f"At {{at}}, replies were short ({{figure}}). {cause} The figures use the real counts.", length)
    elif made > 1.05 * asked:
        yield _Found(
            "At {at}, replies were long ({figure}). The server ignores the limit, or exempts reasoning.", length
        )


def _prompts(settings: Settings, load: Load) -> Iterator[_Found]:
    """Warnings if the server did not read the prompts that were asked for."""
    prompts, cached = load.each("prompt_tokens"), load.each("cached_tokens")
    if cut := sum(r.get("prompt_tokens", inf) < r.get("prompt_words", 0) for r in load.succeeded):
        text = "At {at}, the server cut {figure}: it counted fewer tokens than they have words."
        yield _Found(text, f"{cut} prompts")
    wanted = float(load.point.get("prompt_tokens", 0))
    if wanted and not prompts:
        yield _Found("At {at}, the server did not count prompt tokens, so the prompts' lengths are estimated.")
    elif wanted and abs(fmean(prompts) - wanted) > max(1, 0.01 * wanted):
        cause = (
            "shorter than asked. The server cut" if fmean(prompts) < wanted else "longer than asked. The server adds to"
        )
        yield _Found(
            f"At {{at}}, prompts were {cause} them, or its tokenizer splits our words unevenly. Its own counts are "
            "stored ({figure}).",
            f"counted {number(fmean(prompts))}",
        )
    expected = settings.shared_prefix_tokens + (load.overall("frame_tokens") or 0) + TEMPLATE_TOKENS
    alone = [r["cached_tokens"] for r in load.succeeded if "cached_tokens" in r and not r.get("shares_prefix")]
    if alone and fmean(alone) > expected and not load.is_trace:
        text = "At {at}, the server took more of each prompt from its cache than the prompts share ({figure})."
        yield _Found(text, f"{number(fmean(alone))} tokens")
    is_shared = settings.shared_prefix_tokens or sum(load.each("shares_prefix")) > len(load.succeeded) / 4
    if is_shared and cached and not any(cached):
        yield _Found("At {at}, the server reported no cached tokens, although the prompts share a prefix.")


def _sessions(load: Load) -> int:
    """0 for synthetic prompts."""
    return sum(request.get(TURN) == 1 for request in load.requests)


def _traffic(settings: Settings, load: Load) -> Iterator[_Found]:
    """Warnings if the load was not what its name says, or too small."""
    found = outcome(load)
    if load.waited():
        cause = "a place under the cap on concurrency" if load.overall("capped") else "the client or a connection"
        yield _Found(
            f"At {{at}}, a request waited for {cause} before it could be sent ({{figure}}). Users would see "
            "scheduled_ttft_ms and scheduled_e2e_ms, which include that.",
            f"{number(fmean(load.each('wait_ms')))} ms on average",
        )
    elif not (load.has_arrivals or settings.think_s) and (reached := mean_open(load)) < 0.7 * float(
        load.point["concurrency"]
    ):
        text = "At {at}, fewer requests were open than there are users ({figure}). Raise requests."
        yield _Found(text, f"{number(reached)} on average")
    if not load.has_arrivals and 0 < (sessions := _sessions(load)) < float(load.point["concurrency"]):
        yield _Found("At {at}, there were fewer sessions than users ({figure}). Raise requests.", str(sessions))
    if found == "fell behind":
        served = per_second(load, [1 - request["failed"] for request in load.requests]).value
        yield _Found(
            f"At {{at}}, {load.why_behind} ({{figure}}). Latency then grows with the number of requests, so none is "
            "given, and such a rate is not within any limit.",
            f"{number(served)} requests/s served",
        )
        return
    if found == "unclear":
        yield _Found(
            "At {at}, the arrivals ended before it was clear whether the server keeps up, so its output speed is "
            "unknown. Raise requests."
        )
    elif not independent(load, load.each("e2e_ms")):
        yield _Found(
            "Too small for intervals at {at}: too few of its requests were independent. "
            "Send at least 15 for each user, and more on a machine whose speed wanders."
        )
    if not has_percentile(len(load.succeeded), 95):
        yield _Found("Too small for a verdict on tails at {at}: p95 needs 20 requests, and p99 100. Raise requests.")
    elif not has_percentile(len(load.succeeded), 99):
        yield _Found("Too small for a verdict on p99 at {at}: that needs 100 requests. Raise requests.")
