"""A server's own counters, from its Prometheus page. They show work that was not ours."""

import contextlib
import math
import re
from dataclasses import dataclass

from bench.engines.servers.connection import Connection, Unreachable

# In llama.cpp, vLLM, SGLang and TGI.
_OUTPUT = (
    "llamacpp:tokens_predicted_total",
    "vllm:generation_tokens_total",
    "sglang:generation_tokens_total",
    "tgi_request_generated_tokens_sum",
)
_PROMPT = (
    "llamacpp:prompt_tokens_total",
    "vllm:prompt_tokens_total",
    "sglang:prompt_tokens_total",
    "tgi_request_input_length_sum",
)
_RUNNING = ("llamacpp:requests_processing", "vllm:num_requests_running")
_DRAFTING = re.compile(r"(?:llamacpp|vllm):spec_decode_num_(drafts|draft_tokens|accepted_tokens)(_per_pos)?_total")
_LINE = re.compile(r"^([\w:]+)(?:\{(.*)\})?[ \t]+(\S+)", re.MULTILINE)
ROUNDED = 1e-5  # llama.cpp prints six digits


@dataclass(frozen=True)
class Counters:
    """None where the page does not have it."""

    output_tokens: float | None
    prompt_tokens: float | None
    running: float | None
    cache_settings: dict[str, str]
    # drafts, draft_tokens and accepted_tokens; and accepted_1 and so on, by position. Only those that it has.
    drafting: dict[str, float]


def parse_counters(page: str) -> Counters:
    lines = _LINE.findall(page)

    def total(names: tuple[str, ...]) -> float | None:
        try:
            values = [float(value) for name, _, value in lines if name in names]
        except ValueError:
            return None
        return sum(values) if values and math.isfinite(sum(values)) else None

    labels = next((labels for name, labels, _ in lines if name == "vllm:cache_config_info"), "")
    cache_settings = dict(re.findall(r'(\w+)="([^"]*)"', labels))
    return Counters(total(_OUTPUT), total(_PROMPT), total(_RUNNING), cache_settings, _drafting(lines))


def _drafting(lines: list[tuple[str, str, str]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, labels, value in lines:
        match, position = _DRAFTING.fullmatch(name), re.search(r'\bposition="(\d{1,3})"', labels)
        if match and bool(match[2]) == bool(position):
            key = f"accepted_{int(position[1]) + 1}" if position else match[1]
            with contextlib.suppress(ValueError):
                found[key] = found.get(key, 0.0) + float(value)
    return {key: value for key, value in found.items() if math.isfinite(value)}


async def read_counters(connection: Connection) -> Counters:
    try:
        response = await connection.ask("/metrics")
    except Unreachable:
        return parse_counters("")
    return parse_counters(response.text if response.status == 200 else "")


def beyond_ours(before: float | None, after: float | None, ours: int, requests: int) -> int | None:
    """The tokens that others had, or None if the counter cannot tell. Servers may count one more for a request."""
    if before is None or after is None or after < before:
        return None
    excess = after - before - ours
    return round(excess) if excess > requests + ROUNDED * after else 0
