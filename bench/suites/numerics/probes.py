"""One step's distribution from two kinds of call, and what the numerics suite makes of such pairs on any engine."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bench.measure.intervals import proportion, ratio_of_sums
from bench.measure.samples import by_case, values
from bench.spec.display import number, point_label
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric
from bench.spec.transcripts import TOP, Step, Transcript
from bench.suites.divergence import drifts, kl_of_tops
from storage.records import Check, Detail, Params, Result, Sample

NO_LIMIT = -1.0
MIN_FOR_P99 = 100


@dataclass(frozen=True)
class Probe:
    step: int
    params: Params
    single: Step  # in the transcript
    batched: Step
    drifts: list[float]  # of the transcript's top candidates
    kl: float
    is_identical: bool

    @classmethod
    def of_tops(cls, step: int, params: Params, single: Step, batched: Step) -> "Probe":
        """A probe from a server's top candidates."""
        kl = kl_of_tops(single, batched)
        return cls(step, params, single, batched, drifts(single, batched), kl, single.top == batched.top)

    @property
    def margin(self) -> float | None:
        """By how much the transcript preferred its own token at a flip. A lower bound, if its top lacks the other."""
        if self.single.chosen.is_same(self.batched.chosen):
            return None
        return abs((self.single.top[0].logprob or 0.0) - (self.single.at_most(self.batched.chosen) or 0.0))


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_drift: float = setting(
        NO_LIMIT,
        Role.INCIDENTAL,
        "Fail a check if max_logprob_drift is over this, or unknown. -1: no check.",
        minimum=-1,
    )
    max_kl: float = setting(
        NO_LIMIT, Role.INCIDENTAL, "Fail a check if mean_kl is over this, or unknown. -1: no check.", minimum=-1
    )
    max_flip_rate: float = setting(
        NO_LIMIT,
        Role.INCIDENTAL,
        "Fail a check if flip_rate is over this, or unknown. -1: no check.",
        minimum=-1,
        maximum=1,
    )

    def limits(self) -> dict[str, float]:
        return {"max_logprob_drift": self.max_drift, "mean_kl": self.max_kl, "flip_rate": self.max_flip_rate}


def arm_of(params: Params) -> str:
    return "reference" if "reference" in params else "control" if params == {"batch_size": 1} else "batched"


def records(case: str, transcript: Transcript, probes: Iterable[Probe]) -> Iterator[Sample | Detail]:
    """Every probe's samples; and each flip, and each point's worst step, with both tops side by side."""
    worst: dict[str, Probe] = {}
    for probe in probes:
        arm, at, margin = arm_of(probe.params), f"{case}/{probe.step}", probe.margin
        measured = [("logprob_drift", max(probe.drifts)), ("kl", probe.kl), ("flip", margin is not None)]
        measured += [("bit_identical", probe.is_identical), *(("candidate_drift", each) for each in probe.drifts)]
        measured += [] if margin is None else [("flip_margin", margin)]
        yield from (Sample(at, arm, metric, float(value), probe.params) for metric, value in measured)
        if margin is not None:
            yield _side_by_side(case, "flip", transcript, probe)
        label = point_label(probe.params)
        if max(probe.drifts) > (max(worst[label].drifts) if label in worst else 0):
            worst[label] = probe
    yield from (_side_by_side(case, "worst_step", transcript, probe) for probe in worst.values())


def _side_by_side(case: str, kind: str, transcript: Transcript, probe: Probe) -> Detail:
    data = {"step": probe.step, "before": transcript.text(probe.step), "drift": max(probe.drifts)}
    data |= {"margin": probe.margin} if kind == "flip" else {}
    tops = {"single": probe.single.pairs(), "batched": probe.batched.pairs()}
    return Detail(f"{case}/{probe.step}", arm_of(probe.params), kind, data | tops, probe.params)


def results(samples: Sequence[Sample], params: Params) -> list[Result]:
    """The intervals treat the steps as independent."""
    arm = arm_of(params)
    drift, each, kl, flips, margins, same = (
        values(samples, metric, arm, params)
        for metric in ("logprob_drift", "candidate_drift", "kl", "flip", "flip_margin", "bit_identical")
    )
    p99 = float(np.percentile(each, 99)) if len(each) >= MIN_FOR_P99 else None
    return [
        Result("max_logprob_drift", max(drift, default=None), n=len(drift), params=params),
        Result("p99_logprob_drift", p99, n=len(each), params=params),
        ratio_of_sums(kl, [1] * len(kl)).result("mean_kl", params),
        proportion(flips).result("flip_rate", params, by_case(samples, "flip", arm, params)),
        Result("max_flip_margin", max(margins, default=None), n=len(margins), params=params),
        proportion(same).result("bit_identical_rate", params),
    ]


def checked(found: Iterable[Result], limits: dict[str, float]) -> Iterator[Finding]:
    """The results, and a check on each that has a limit. One that could not be measured does not pass."""
    for result in found:
        yield result
        if (limit := limits.get(result.metric, NO_LIMIT)) >= 0:
            where = f" at {point_label(result.params)}" if result.params else ""
            message = f"{result.metric} is {number(result.value)}{where}; it must be at most {limit:g}."
            yield Check(result.metric, result.value is not None and result.value <= limit, message, result.params)


def metrics(*, whole_vocabulary: bool) -> tuple[Metric, ...]:
    """Each compares a deployment with itself, in two kinds of call."""
    over = (
        "the whole vocabulary"
        if whole_vocabulary
        else "the top candidates, with all other tokens as one (a lower bound)"
    )
    compared = "logits" if whole_vocabulary else "top log-probabilities"
    found = (
        Metric(
            "max_logprob_drift",
            "Largest drift from itself",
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
            "KL from itself",
            "nats",
            "lower",
            "drift",
            f"KL(one token a call ‖ batched) over {over}, averaged over the steps. Both are of one model, so "
            "it says nothing of how faithful that is: `fidelity` measures that.",
            headline=True,
            floor=1e-8,
        ),
        Metric(
            "flip_rate",
            "Flips against itself",
            "share",
            "lower",
            "rate",
            "The share of steps at which batching changes the top token.",
            headline=True,
        ),
        Metric(
            "p99_logprob_drift",
            "Drift from itself, p99",
            "nats",
            "lower",
            None,
            "The 99th percentile of the change in log-probability, over all steps and top candidates. "
            f"It needs {MIN_FOR_P99} values.",
        ),
        Metric(
            "max_flip_margin",
            "Widest flip against itself",
            "nats",
            "lower",
            None,
            "The largest lead in log-probability that batching overturned. Unknown if no token flipped.",
        ),
        Metric(
            "bit_identical_rate",
            "Bit-identical to itself",
            "share",
            "higher",
            None,
            f"Steps whose {compared} are all exactly equal.",
        ),
    )
    return tuple(replace(each, against="itself") for each in found)


def renamed(found: Iterable[Result], names: dict[str, str]) -> list[Result]:
    return [replace(result, metric=names[result.metric]) for result in found if result.metric in names]
