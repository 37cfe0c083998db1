"""Hugging Face's Text Generation Inference."""

from collections.abc import Mapping
from typing import Any, ClassVar

from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.site import Site, picked
from bench.engines.servers.counters import Counters, MetricsPage
from bench.engines.servers.generation import Refusal
from bench.engines.servers.reply import Reply


class Tgi(Backend):
    """Hugging Face's Text Generation Inference."""

    kind = "tgi"
    reports = Reports(others_load="Yes")
    # It refuses a top_p of 1, and reads a presence_penalty of 0 as a repetition penalty of 2. Without them it
    # applies neither.
    neutral_sampling: ClassVar[Mapping[str, object]] = {"top_p": None}

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        info = await site.fields("/info")
        return info.get("router") == "text-generation-router" or {"model_id", "version"} <= info.keys()

    async def facts(self) -> dict[str, Any]:
        names = {"server_build": "version", "model_path": "model_id", "model_revision": "model_sha"}
        return picked(await self.site.fields("/info"), context="max_total_tokens", **names)

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        return Counters(page.total("tgi_request_generated_tokens_sum"), page.total("tgi_request_input_length_sum"))

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        reply.has_begun = True  # each of its chunks has the role, and each is a token
        super().read_chunk(reply, chunk, at)

    def is_busy(self, refusal: Refusal) -> bool:
        return super().is_busy(refusal) or "overloaded" in refusal.complaint  # in a stream, its status is 200
