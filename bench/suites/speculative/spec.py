from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from bench.measure.intervals import paired_ratio, proportion, ratio_of_sums, share
from bench.measure.samples import by_case, ratios, values
from bench.spec.common import (
    DEFAULT_MODEL,
    RunSettings,
    cases_setting,
    model_setting,
    output_tokens_setting,
    prompts_setting,
)
from bench.spec.display import point_label
from bench.spec.engines import Ability
from bench.spec.events import Caution
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from storage.records import Params, Sample


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    model: str = model_setting("HuggingFaceTB/SmolLM2-360M-Instruct", "The target: a hub name or a folder.")
    draft: str = model_setting(DEFAULT_MODEL, "The model that drafts. It shares the target's tokenizer.")
    n_draft: tuple[int, ...] = setting((8,), Role.PARAMETER, "Most tokens in a draft.", minimum=1, maximum=256)
    p_min: tuple[float, ...] = setting(
        (0.75,),
        Role.PARAMETER,
        "Drafting stops when the top token's probability among the top 10 is under this.",
        minimum=0,
        maximum=1,
    )
    n_min: int = setting(
        1, Role.IDENTITY, "A draft is dropped when its length plus one is under this.", minimum=0, maximum=257
    )
    prompts: str = prompts_setting()
    cases: int = cases_setting(8, "How many prompts. Each gives one pair of timings.")
    output_tokens: int = output_tokens_setting(40, "Most tokens in an answer.", minimum=2)

    def points(self) -> list[Params]:
        return [{"n_draft": n_draft, "p_min": p_min} for n_draft, p_min in product(self.n_draft, self.p_min)]


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    plain = values(samples, "tokens_per_s", "plain", {})
    for point in settings.points():
        speed, drafted, accepted, rounds, round_tokens, identical = (
            values(samples, metric, "speculative", point)
            for metric in ("tokens_per_s", "drafted", "accepted", "rounds", "round_tokens", "identical")
        )
        speedup = paired_ratio(speed, plain)
        yield speedup.result("speedup", point)
        each = partial(by_case, samples, arm="speculative", params=point)
        yield share(accepted, drafted).result("acceptance_rate", point, ratios(each("accepted"), each("drafted")))
        per_round = ratios(each("round_tokens"), each("rounds"))
        yield ratio_of_sums(round_tokens, rounds).result("tokens_per_round", point, per_round)
        yield proportion(identical).result("identical_rate", point, each("identical"))
        where = point_label(point)
        if not any(drafted):
            yield Caution(f"Nothing was drafted at {where}, so the speedup is pure overhead. Lower p_min or n_min.")
        if not speedup.excludes(1):
            yield Caution(
                f"Too small for a verdict at {where}: {speedup.n} pairs do not tell the speedup from 1. Raise cases."
            )
        if not all(identical):
            yield Caution(
                f"{identical.count(0)} of {len(identical)} outputs differ from plain decoding at {where}. The "
                "details show where; the numerics suite shows whether batching can account for it."
            )


SUITE = Suite(
    name="speculative",
    question="Does drafting with a small model make the large one faster?",
    version=1,
    settings=Settings,
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=(
        Metric(
            "speedup",
            "Speedup",
            "x",
            "higher",
            "timing",
            "Tokens/s with the draft over tokens/s without, reading the prompt included. Geometric mean of "
            "interleaved pairs. Under 1, speculation costs time.",
            headline=True,
        ),
        Metric(
            "acceptance_rate",
            "Acceptance",
            "share",
            "higher",
            "rate",
            "Accepted over drafted tokens. Drafts dropped for n_min do not count.",
            headline=True,
        ),
        Metric(
            "tokens_per_round",
            "Tokens per round",
            "tokens",
            "higher",
            "rate",
            "Tokens gained from each call of the target after the prompt, with or without a draft.",
            headline=True,
        ),
        Metric(
            "identical_rate",
            "Identical outputs",
            "share",
            "higher",
            "invariant",
            "Prompts whose speculative output equals the plain one, token for token.",
            headline=True,
        ),
    ),
    run="bench.suites.speculative.run:run",
    summarise=summarise,
)
