from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.intervals import paired_ratio
from bench.measure.samples import values
from bench.spec.common import RunSettings
from bench.spec.engines import Ability
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.numerics import pinned, probes
from bench.suites.numerics.finding import finding
from bench.suites.numerics.served.spec import SUITE as ON_A_SERVER
from bench.suites.numerics.sizes import Probing, cautions
from storage.records import Params, Sample

_OF_REFERENCE = {"max_logprob_drift": "reference_drift", "mean_kl": "reference_kl", "flip_rate": "reference_flip_rate"}


@dataclass(frozen=True, kw_only=True)
class Settings(Probing, RunSettings):
    reference: str = setting(
        "",
        Role.PARAMETER,
        "A model to compare with, run in float32 with its default attention, to show the error that dtype and "
        "attention add. For a quantised checkpoint, name the original. Empty: the same model, unless it already runs "
        "that way. none: no comparison.",
        reach="model",
    )
    max_reference_kl: float = setting(
        probes.NO_LIMIT,
        Role.INCIDENTAL,
        "Fail a check if reference_kl is over this, or unknown. -1: no check.",
        minimum=-1,
    )

    def __post_init__(self) -> None:
        self.require_length()

    def reference_point(self) -> Params:
        return {"reference": self.reference or "float32"}


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    points = [*settings.size_points(), *settings.crowd_points()]
    found = [result for point in points for result in probes.results(samples, point)]
    yield from probes.checked(found, settings.limits() | ({"max_logprob_drift": 0.0} if settings.invariant else {}))
    yield from cautions(found)
    against = probes.renamed(probes.results(samples, settings.reference_point()), _OF_REFERENCE)
    if against[0].n or settings.max_reference_kl >= 0:
        yield from probes.checked(against, {"reference_kl": settings.max_reference_kl})
    if settings.invariant:
        ours, stock = (values(samples, "seconds_per_token", arm, {}) for arm in ("invariant", "stock"))
        yield paired_ratio(ours, stock).result("invariant_cost", {})


SUITE = Suite(
    name="numerics",
    question="How much do batching and precision move the next-token distribution, and have the outputs changed?",
    version=2,
    settings=Settings,
    common=("model", "dtype", "invariant", "batch_sizes", "concurrency", "cases"),
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=(
        *probes.metrics(whole_vocabulary=True),
        *pinned.METRICS,
        Metric(
            "reference_drift",
            "Drift from the reference",
            "nats",
            "lower",
            "drift",
            "The largest change in a top candidate's log-probability from the float32 reference's, on the same tokens.",
            floor=1e-4,
            against="reference",
        ),
        Metric(
            "reference_kl",
            "KL from the reference",
            "nats",
            "lower",
            "drift",
            "KL(reference ‖ this model) over the whole vocabulary, averaged over the steps.",
            headline=True,
            floor=1e-8,
            against="reference",
        ),
        Metric(
            "reference_flip_rate",
            "Flips from the reference",
            "share",
            "lower",
            "rate",
            "Steps at which the reference prefers another token.",
            against="reference",
        ),
        Metric(
            "invariant_cost",
            "Cost of invariance",
            "x",
            "lower",
            "timing",
            "Time per token with invariant=true, divided by that without, prefill included. Geometric mean of "
            "interleaved pairs.",
        ),
    ),
    run="bench.suites.numerics.run:run",
    summarise=summarise,
    samples=("logprob_drift", "candidate_drift", "kl", "flip", "flip_margin", "bit_identical"),
    details=("transcript", "flip", "worst_step", "pinned_divergence"),
    finding=finding,
    against_baseline=pinned.against_baseline,
    served=ON_A_SERVER,
)
