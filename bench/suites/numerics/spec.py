from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.intervals import proportion, ratio_of_sums
from bench.measure.samples import by_case, values
from bench.spec.common import RunSettings, cases_setting, output_tokens_setting, prompts_setting
from bench.spec.engines import Ability
from bench.spec.errors import InputError
from bench.spec.events import Caution
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.private import hashed
from storage.records import Detail, Params, Result, Sample

TOP = 4  # candidates compared and kept at each step
RARE_FLIPS = 0.01


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    batch_sizes: tuple[int, ...] = setting(
        (1, 2, 3, 8),
        Role.PARAMETER,
        "Tokens per call. Size 1 repeats the transcript's own calls as the control, and always runs.",
        minimum=1,
        maximum=4096,
    )
    prompts: str = prompts_setting()
    cases: int = cases_setting(3, "How many prompts.")
    output_tokens: int = output_tokens_setting(24, "Most tokens in a transcript.", minimum=2)

    def __post_init__(self) -> None:
        if max(self.batch_sizes) >= self.output_tokens:
            raise InputError(
                f"a batch of {max(self.batch_sizes)} tokens needs a longer transcript. "
                f"Set output_tokens above {max(self.batch_sizes)}, or use smaller batch_sizes."
            )

    def sizes(self) -> list[int]:
        return sorted({1, *self.batch_sizes})


def probe_key(size: int) -> tuple[str, Params]:
    """The arm and the parameters that a size's samples have."""
    return "control" if size == 1 else "batched", {"batch_size": size}


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    unmeasured, flip_bound = [], 0.0
    for size in settings.sizes():
        arm, point = probe_key(size)
        drift, kl, flips = (values(samples, metric, arm, point) for metric in ("logprob_drift", "kl", "flip"))
        flip_rate = proportion(flips)
        yield Result("max_logprob_drift", max(drift, default=None), n=len(drift), params=point)
        yield ratio_of_sums(kl, [1] * len(kl)).result("mean_kl", point)
        yield flip_rate.result("flip_rate", point, by_case(samples, "flip", arm, point))
        if not drift:
            unmeasured.append(size)
        elif size == 1 and any(drift):
            yield Caution("The control drifts: equal calls gave different logits. Every figure includes that noise.")
        elif size > 1 and not any(flips):
            flip_bound = max(flip_bound, flip_rate.high or 0)
    if unmeasured:
        yield Caution(f"Every transcript ended too soon for batch size {unmeasured[0]}. Use other prompts.")
    if flip_bound > RARE_FLIPS:
        yield Caution(
            f"Too small for a verdict on rare flips: where none was seen, up to {flip_bound:.0%} of steps may "
            "still flip. Raise cases or output_tokens."
        )


def against_baseline(details: Sequence[Detail], baseline: Sequence[Detail]) -> Iterator[Result]:
    earlier = {d.case_id: hashed(d.data["token_ids"]) for d in baseline if d.kind == "transcript"}
    transcripts = {d.case_id: hashed(d.data["token_ids"]) for d in details if d.kind == "transcript" and earlier}
    same = {case: float(tokens == earlier.get(case)) for case, tokens in transcripts.items()}
    yield proportion(list(same.values())).result("baseline_agreement", {}, same)


SUITE = Suite(
    name="numerics",
    question="How much does the next-token distribution depend on the number of tokens in a call?",
    version=1,
    settings=Settings,
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=(
        Metric(
            "max_logprob_drift",
            "Largest drift",
            "nats",
            "lower",
            "drift",
            f"The largest change, at any step, in the log-probability of one of the transcript's top {TOP} "
            "candidates. A maximum over the steps seen has no interval, and grows with their number.",
            headline=True,
            floor=1e-4,
        ),
        Metric(
            "mean_kl",
            "Mean KL",
            "nats",
            "lower",
            "drift",
            "KL(one token a call ‖ batched) over the whole vocabulary, averaged over the steps.",
            headline=True,
            floor=1e-8,
        ),
        Metric(
            "flip_rate",
            "Flips",
            "share",
            "lower",
            "rate",
            "Steps at which the batched call prefers another token than the transcript has.",
            headline=True,
        ),
        Metric(
            "baseline_agreement",
            "Agreement with the first run",
            "share",
            "higher",
            "invariant",
            "Transcripts equal, token for token, to those of the first run of the same work on main. "
            "Unknown for that first run.",
            headline=True,
        ),
    ),
    run="bench.suites.numerics.run:run",
    summarise=summarise,
    against_baseline=against_baseline,
)
