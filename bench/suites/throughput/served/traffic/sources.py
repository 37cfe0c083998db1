"""Chooses a run's traffic, and checks that the server can take it before any load is sent."""

from dataclasses import replace
from typing import Any

from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.generation import Refused
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Resolved
from bench.spec.job import NOTES
from bench.suites.prompts import unsent_in
from bench.suites.throughput.served.settings import MIN_REQUESTS, Settings
from bench.suites.throughput.served.traffic.from_file import FromFile
from bench.suites.throughput.served.traffic.sessions import Traffic
from bench.suites.throughput.served.traffic.synthetic import Synthetic, calibrated, source_for
from bench.suites.throughput.served.traffic.trace import trace_traffic

PROBE_IDS = 4


def own_requests(bench: Context) -> list[dict[str, Any]]:
    """The rows of the user's prompts or trace that have a body."""
    return [row for name in ("prompts", "trace") for row in bench.inputs.get(name, ()) if "prompt" in row]


def with_route(settings: Settings, rows: list[dict[str, Any]]) -> Settings:
    """Token ids, and a batch that was meant for plain completions, go to that route."""
    is_raw = _first_with(int, rows) or (rows and all(row.get("raw") for row in rows))
    return replace(settings, api="completions") if is_raw and settings.api == "auto" else settings


async def traffic_for(settings: Settings, bench: Context, endpoint: Endpoint, context: object) -> Traffic:
    """`context` is what the server says of its model's."""
    rows = own_requests(bench)
    await _require_route(endpoint, rows)
    if named := unsent_in(rows):
        bench.warn(f"The file holds more than the run uses. Not sent: {named}.")
    if settings.trace:
        return await trace_traffic(settings, bench, endpoint, context)
    if not rows:
        return Synthetic(await source_for(endpoint), settings)
    if not any("reply_tokens" in row for row in rows):
        bench.emit(Resolved(settings={"output_tokens": settings.usual_tokens}))
    if total := rows[0].get(NOTES, {}).get("rows"):
        bench.warn(f"The file is large, so loads draw on {len(rows):,} of its {total:,} rows, taken at equal steps.")
    if settings.seed and len(rows) > (settings.requests or MIN_REQUESTS):  # another sample is other work
        bench.emit(Resolved(identity={"sample_seed": str(settings.seed)}))
    text = await calibrated(endpoint, "")
    traffic = FromFile(rows, settings, text.frame_tokens, text.tokens_per_word)
    if settings.think_s and not any("later" in row for row in rows):
        raise RunError(
            "think_s is the pause between a session's turns, and no row of the file has several. Leave it out."
        )
    if traffic.can_be_cached:
        endpoint.options = replace(endpoint.options, use_cache=True)
    return traffic


async def _require_route(endpoint: Endpoint, rows: list[dict[str, Any]]) -> None:
    if _first_with(dict, rows) and not endpoint.options.chat:
        raise RunError(
            "The file has messages, which need the chat route. Set api=chat, on a model with a chat template."
        )
    if not (ids := _first_with(int, rows)):
        return
    if endpoint.options.chat:
        raise RunError(
            "The file has token ids, which need plain completions. Leave out api, or give the prompts as text."
        )
    try:  # the highest id, which also shows whether they are of this model's vocabulary
        highest = max(max(row["prompt"]) for row in rows if isinstance(row["prompt"][0], int))
        await endpoint.probe([highest, *ids[:PROBE_IDS]], stream=True)
    except Refused as refused:
        reasons = endpoint.reasons([refused.refusal])
        raise RunError(f"The server does not take the file's token ids: {reasons}. Give the prompts as text.") from None


def _first_with(kind: type, rows: list[dict[str, Any]]) -> Any:
    """The first prompt that is a list of token ids (int) or of messages (dict)."""
    return next((row["prompt"] for row in rows if isinstance(row["prompt"][0], kind)), None)
