"""vLLM."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from bench.engines.servers.backends.base import Backend, Reports
from bench.engines.servers.backends.site import picked
from bench.engines.servers.counters import Counters, MetricsPage, spec_decode_counts
from bench.spec.errors import RunError
from bench.spec.transcripts import Step, Token

TOP_SCORED = 20  # the most that it allows by default
# The version, any parallelism, and a hash of the model's, quantisation's, drafter's and attention's settings.
_FINGERPRINT = re.compile(r"vllm-\S+?(?:-tp(?P<tp>\d+))?(?:-(?:pp\d+|dp\d+|ep))*-\w+")


class Vllm(Backend):
    """vLLM.

    It can be the reference of a `fidelity` run, if no gateway is in front of it.
    """

    kind = owner = "vllm"
    reports = Reports("Yes", "Yes", "`--enable-prompt-tokens-details`")
    neutral_sampling: ClassVar[Mapping[str, object]] = {
        "top_k": -1,  # newer releases also take 0, but older ones and SGLang's router do not
        "min_p": 0,
        "repetition_penalty": 1,
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }
    has_running_counts = True
    can_show_special_tokens = True
    id_fields: ClassVar[Mapping[str, object]] = {"return_token_ids": True}
    can_score = True

    @staticmethod
    def is_own_fingerprint(fingerprint: str | None) -> bool:
        return bool(_FINGERPRINT.fullmatch(fingerprint or ""))

    async def facts(self) -> dict[str, Any]:
        cache = (await self.metrics()).labels("vllm:cache_config_info")
        return (
            await super().facts()
            | picked(await self.site.fields("/version"), server_build="version")
            | picked(cache, "enable_prefix_caching", "block_size", "cache_dtype", "num_gpu_blocks")
        )

    async def tokenize(self, text: str, *, add_special: bool = False) -> list[int]:
        return list(await self._field("/tokenize", {"prompt": text, "add_special_tokens": add_special}, "tokens"))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return str(await self._field("/detokenize", {"tokens": list(tokens)}, "prompt"))

    async def chat_tokens(self, text: str, template_options: Mapping[str, object]) -> list[int]:
        body = {"messages": [{"role": "user", "content": text}], "chat_template_kwargs": template_options}
        return list(await self._field("/tokenize", body, "tokens"))

    async def score(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[Step]:
        """One request reads them all. Any token will do at the end, to get the candidates for that place."""
        read = [*prompt, *tokens, prompt[-1]]
        body = {"prompt": read, "max_tokens": 1, "temperature": 0, "prompt_logprobs": TOP_SCORED}
        choice = (await self._field(f"{self.site.prefix}/completions", body, "choices"))[0]
        places = (choice.get("prompt_logprobs") or [])[len(prompt) :]
        if len(places) != len(tokens) + 1 or not all(places):
            raise RunError(f"{self.site.connection.server.name} gives no prompt_logprobs, so it cannot score a text.")
        return [_scored(id, place) for id, place in zip(read[len(prompt) :], places, strict=True)]

    def with_cache_salt(self, salt: str) -> dict[str, Any]:
        return {"cache_salt": salt}

    def facts_in(self, fingerprint: str | None) -> dict[str, Any]:
        found = _FINGERPRINT.fullmatch(fingerprint or "")
        return super().facts_in(fingerprint) | {"tp_size": int(found["tp"] or 1) if found else None}

    @classmethod
    def counters_in(cls, page: MetricsPage) -> Counters:
        return Counters(
            page.total("vllm:generation_tokens_total"),
            page.total("vllm:prompt_tokens_total"),
            page.total("vllm:num_requests_running"),
            spec_decode_counts(page, "vllm"),
        )


def _scored(id: int, place: dict[str, Any]) -> Step:
    """`place` has the top candidates by their ids, and the token that was read, whatever its rank."""
    tokens = {
        int(key): Token(each.get("decoded_token") or "", each["logprob"], int(key)) for key, each in place.items()
    }
    top = (tokens[int(key)] for key, each in place.items() if (each.get("rank") or 0) <= TOP_SCORED)
    return Step.reported(tokens[id], tuple(top))
