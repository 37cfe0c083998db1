"""The settings that the numerics suite has on every engine, and its warnings about the sizes of calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.spec.common import cases_setting, output_tokens_setting, prompts_setting
from bench.spec.errors import InputError
from bench.spec.events import Caution
from bench.spec.settings import Role, setting
from bench.suites.numerics import probes
from storage.records import Params, Result

RARE_FLIPS = 0.01


@dataclass(frozen=True, kw_only=True)
class Probing(probes.Limits):
    batch_sizes: tuple[int, ...] = setting(
        (1, 2, 3, 8),
        Role.PARAMETER,
        "Tokens per forward pass when each step is recomputed. 1 is the control: it always runs, and should show no "
        "drift. Among servers, only llama.cpp allows this test.",
        minimum=1,
        maximum=4096,
    )
    concurrency: tuple[int, ...] = setting(
        (4,),
        Role.PARAMETER,
        "Also recompute each step in a batch of this many sequences, the others with other prompts. 1: skip this test.",
        minimum=1,
        maximum=4096,
    )
    prompts: str = prompts_setting()
    cases: int = cases_setting(3, "How many prompts.")
    output_tokens: int = output_tokens_setting(24, "Most tokens in a transcript.", minimum=2)

    def require_length(self) -> None:
        if max(self.batch_sizes) >= self.output_tokens:
            raise InputError(
                f"a batch of {max(self.batch_sizes)} tokens needs a longer transcript. "
                f"Set output_tokens above {max(self.batch_sizes)}, or use smaller batch_sizes.",
                field="output_tokens",
            )

    def sizes(self) -> list[int]:
        return sorted({1, *self.batch_sizes})

    def size_points(self) -> list[Params]:
        return [{"batch_size": size} for size in self.sizes()]

    def crowd_points(self) -> list[Params]:
        return [{"concurrency": rows} for rows in sorted(self.concurrency) if rows > 1]


def cautions(found: Sequence[Result]) -> Iterator[Caution]:
    drift = {
        each.params["batch_size"]: each.value
        for each in found
        if each.metric == "max_logprob_drift" and "batch_size" in each.params
    }
    if drift.get(1):
        yield Caution("The control drifts: equal calls gave different logits. Every figure includes that noise.")
    if unmeasured := [size for size, value in drift.items() if value is None]:
        yield Caution(f"Every transcript ended too soon for batch size {unmeasured[0]}. Use other prompts.")
    drifting = [each.params for each in found if each.metric == "max_logprob_drift" and each.value]
    unseen = (
        each.ci_high or 0
        for each in found
        if each.metric == "flip_rate" and each.value == 0 and each.params in drifting
    )
    if (bound := max(unseen, default=0)) > RARE_FLIPS:
        yield Caution(
            f"Too small for a verdict on rare flips: where none was seen, up to {bound:.0%} of steps may "
            "still flip. Raise cases or output_tokens."
        )
