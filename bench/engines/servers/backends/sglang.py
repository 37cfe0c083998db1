"""SGLang, and its router."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.site import Site, inside, picked
from bench.engines.servers.counters import ACCEPTED, DRAFTED, ROUNDS, Counters, MetricsPage, accepted_at
from bench.engines.servers.generation import Generation, Options, Refusal
from bench.engines.servers.reply import Reply, count_in

_SETTINGS = (
    "model_path",
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "disable_radix_cache",
    "tp_size",
    "speculative_algorithm",
    "speculative_draft_model_path",
    "speculative_num_draft_tokens",
)


class Sglang(Backend):
    """SGLang."""

    kind = owner = "sglang"
    reports = Reports("Yes", "`--enable-metrics`", "`--enable-cache-report`")
    health_path = "/ready"  # its /health generates a token
    neutral_sampling: ClassVar[Mapping[str, object]] = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
    has_running_counts = True
    can_show_special_tokens = True

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return await super().recognises(site) or "version" in await _server_info(site)

    async def facts(self) -> dict[str, Any]:
        info = await _server_info(self.site)
        own = picked(info, *_SETTINGS, server_build="version", model_revision="revision")
        return await super().facts() | {"quantization": "none" if "version" in info else None} | own

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        return Counters(
            page.total("sglang:generation_tokens_total"),
            page.total("sglang:prompt_tokens_total"),
            page.total("sglang:num_running_reqs"),
        )

    def common_fields(self, generation: Generation, options: Options) -> dict[str, Any]:
        return super().common_fields(generation, options) | {"return_spec_tokens_details": True}

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        super().read_chunk(reply, chunk, at)
        details = inside(chunk, "sglext", "spec_tokens_details") or {}
        if drafted := count_in(details.get("spec_num_proposed_drafts")):
            reply.drafting = {
                ROUNDS: count_in(details.get("spec_verify_ct")) or 0,
                DRAFTED: drafted,
                ACCEPTED: count_in(details.get("spec_num_correct_drafts")) or 0,
            }
            # Item k is the number of rounds that accepted exactly k tokens.
            exactly = [count_in(rounds) or 0 for rounds in details.get("spec_correct_drafts_histogram") or ()]
            reply.drafting |= {accepted_at(k): sum(exactly[k:]) for k in range(1, len(exactly))}

    def is_busy(self, refusal: Refusal) -> bool:
        return super().is_busy(refusal) or "queue is full" in refusal.complaint


class SglangRouter(Sglang):
    """SGLang's router.

    Its workers may be SGLang or vLLM, which both take the same fields. For vLLM workers, it lists only the model name
    `unknown`.
    """

    kind = "sglang-router"
    reports = Reports("With `api=completions`", "No", "As its workers do")
    owner = ""
    health_path = "/health"
    lists_every_model = False

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return "router_manager" in await site.fields("/get_server_info")


async def _server_info(site: Site) -> dict[str, Any]:
    """Older releases have only the second page."""
    return await site.fields("/server_info") or await site.fields("/get_server_info")
