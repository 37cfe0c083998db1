"""TensorRT-LLM's trtllm-serve. It refuses any field that it does not know."""

import asyncio
from collections.abc import Mapping
from typing import Any, ClassVar

from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.site import picked
from bench.engines.servers.counters import ACCEPTED, DRAFTED, ROUNDS, Counters, MetricsPage, accepted_at

COUNTING_SECONDS = 0.2  # it counts a request after the end of its stream


class TensorRtLlm(Backend):
    """TensorRT-LLM's `trtllm-serve`."""

    kind = "trtllm"
    reports = Reports("`return_perf_metrics: true`", "`return_perf_metrics: true`", "Yes")
    owner = "tensorrt_llm"
    metrics_path = "/prometheus/metrics"  # reading its /metrics would empty a queue that others may rely on
    neutral_sampling: ClassVar[Mapping[str, object]] = {"top_k": 0, "min_p": 0, "repetition_penalty": 1}
    has_running_counts = True
    can_show_special_tokens = True

    async def facts(self) -> dict[str, Any]:
        page = await self.metrics()
        cache = page.labels("trtllm_kv_cache_config_info")
        return (
            picked(await self.site.fields("/version"), server_build="version")
            | picked(page.labels("trtllm_model_config_info"), "dtype", "quantization", model_path="model")
            | picked(page.labels("trtllm_parallel_config_info"), tp_size="tensor_parallel_size")
            | picked(cache, "cache_dtype", enable_prefix_caching="enable_block_reuse")
        )

    async def counters(self) -> Counters:
        await asyncio.sleep(COUNTING_SECONDS)
        return await super().counters()

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        """Without its gauge of running requests, which keeps its last value while the server is idle."""
        drafted, accepted = (
            page.by_position(f"trtllm_spec_decode_{name}_tokens_total", "token_position")
            for name in ("drafted", "accepted")
        )
        drafting = {accepted_at(position): accepted.get(position, 0.0) for position in drafted}
        if drafted:
            drafting |= {ROUNDS: drafted.get(1, 0.0), DRAFTED: sum(drafted.values()), ACCEPTED: sum(accepted.values())}
        return Counters(
            page.total("trtllm_generation_tokens_total"), page.total("trtllm_prompt_tokens_total"), None, drafting
        )
