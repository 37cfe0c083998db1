from dataclasses import dataclass
from itertools import product

from bench.spec.common import (
    DEFAULT_MODEL,
    NGRAM,
    RunSettings,
    cases_setting,
    model_setting,
    output_tokens_setting,
    prompts_setting,
    seed_setting,
)
from bench.spec.sampling import Sampling
from bench.spec.settings import Role, setting
from bench.suites.divergence import tie_margin_setting
from storage.records import Params


@dataclass(frozen=True, kw_only=True)
class Settings(Sampling, RunSettings):
    model: str = model_setting("HuggingFaceTB/SmolLM2-360M-Instruct", "The target model: a hub name or a folder.")
    draft: str = model_setting(
        DEFAULT_MODEL,
        "The draft model, which needs the target's tokenizer; or ngram, for prompt lookup in the text so far.",
    )
    n_draft: tuple[int, ...] = setting((8,), Role.PARAMETER, "Most tokens in a draft.", minimum=1, maximum=256)
    p_min: tuple[float, ...] = setting(
        (0.75,),
        Role.PARAMETER,
        "A draft model stops when its top token's probability, among its top 10, is under this.",
        minimum=0,
        maximum=1,
    )
    n_min: int = setting(
        1, Role.IDENTITY, "A draft is dropped when its length plus one is under this.", minimum=0, maximum=257
    )
    ngram_min: int = setting(
        2,
        Role.IDENTITY,
        "With draft=ngram: the fewest of the last tokens that must match earlier text.",
        minimum=1,
        maximum=64,
    )
    method: str = setting(
        "greedy",
        Role.IDENTITY,
        "How the target picks each token. sample uses temperature, top_k and the other sampling settings.",
        choices=("greedy", "sample"),
    )
    prompts: str = prompts_setting()
    cases: int = cases_setting(15, "How many prompts, from each category in turn. Each gives one pair of timings.")
    output_tokens: int = output_tokens_setting(40, "Most tokens in an answer.", minimum=2)
    seed: int = seed_setting(Role.IDENTITY, "Seeds the sampler, and the order in which the settings are timed.")
    tie_margin: float = tie_margin_setting()

    @property
    def is_ngram(self) -> bool:
        return self.draft == NGRAM

    def points(self) -> list[Params]:
        if self.is_ngram:
            return [{"n_draft": n_draft} for n_draft in self.n_draft]
        return [{"n_draft": n_draft, "p_min": p_min} for n_draft, p_min in product(self.n_draft, self.p_min)]
