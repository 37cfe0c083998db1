"""Any other server with OpenAI's routes: hosted models, Azure's v1 API, and gateways in front of an engine."""

from typing import Any

from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.llamacpp import LlamaCpp
from bench.engines.servers.backends.sglang import Sglang
from bench.engines.servers.backends.site import Site, picked
from bench.engines.servers.backends.tgi import Tgi
from bench.engines.servers.backends.vllm import Vllm
from bench.engines.servers.counters import Counters, MetricsPage
from bench.engines.servers.generation import Refusal
from bench.engines.servers.reply import Reply


class PlainOpenAi(Backend):
    """Any other OpenAI-compatible server: a hosted model, Azure, or a gateway in front of an engine.

    - It gets only OpenAI's fields, so its own `top_k` and penalties stay on, unless its replies carry vLLM's
      `system_fingerprint`.
    - Azure works through its v1 API only: `url=https://NAME.openai.azure.com/openai/v1`, with the deployment's name as
      `model`. Its dated API needs a query and a header that Inferwatch does not send.
    - Hosted reasoning models count their reasoning against `output_tokens`, so raise it. Hidden reasoning is part of
      the time to first token.
    """

    kind = "openai"
    reports = Reports("If it passes on an engine's", "If it passes on an engine's counters", "If it reports them")
    lists_every_model = False  # Azure lists its catalogue, and takes the names of deployments

    @classmethod
    async def recognises(cls, site: Site) -> bool:
        return True

    async def facts(self) -> dict[str, Any]:
        return await super().facts() | picked(await self.site.fields("/version"), server_build="version")

    def identified_by(self, fingerprint: str | None) -> Backend:
        return Vllm(self.site, self.model) if Vllm.is_own_fingerprint(fingerprint) else self

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        found = (backend.counters_in(page) for backend in (Vllm, LlamaCpp, Sglang, Tgi))
        return next((counters for counters in found if counters != Counters()), Counters())

    @classmethod
    def read_chunk(cls, reply: Reply, chunk: dict[str, Any], at: float) -> None:
        LlamaCpp.read_chunk(reply, chunk, at)

    def unsendable_output(self, refusal: Refusal) -> str | None:
        return LlamaCpp(self.site, self.model).unsendable_output(refusal)
