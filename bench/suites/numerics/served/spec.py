from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.samples import values
from bench.spec.engines import Ability
from bench.spec.events import Caution, conclusion
from bench.spec.servers import ServedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.numerics import pinned, probes
from bench.suites.numerics.finding import finding
from bench.suites.numerics.sizes import Probing, cautions
from storage.records import Params, Result, Sample

CROWD_ARMS = ("alone", "under_load")  # the two sides of a divergence
COPIES = "copies"  # the arm of the counts of distinct outputs


@dataclass(frozen=True, kw_only=True)
class Settings(Probing, ServedSettings):
    repeats: int = setting(
        3,
        Role.INCIDENTAL,
        "How often each prompt is sent alone, to measure the server's own variation.",
        minimum=2,
        maximum=1000,
    )
    requests: int = setting(
        8,
        Role.IDENTITY,
        "How often each prompt is sent at each concurrency, among other requests.",
        minimum=2,
        maximum=10_000,
    )
    max_distinct_outputs: int = setting(
        -1, Role.INCIDENTAL, "Fail a check if distinct_outputs is over this, or unknown. -1: no check.", minimum=-1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_length()

    def most_at_once(self) -> int:
        return max(self.concurrency)

    def longest_request(self) -> int:
        return self.output_tokens


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    # Only llama.cpp can be made to evaluate so many tokens in a call, and only some servers give log-probabilities.
    sized = settings.size_points() if any("batch_size" in sample.params for sample in samples) else []
    crowds = [point for point in settings.crowd_points() if values(samples, "flip", "batched", point)]
    found = [result for point in (*sized, *crowds) for result in probes.results(samples, point)]
    if not found and (limited := [name for name, limit in settings.limits().items() if limit >= 0]):
        found = [Result(name, None) for name in limited]
    yield from probes.checked(found, settings.limits())
    yield from cautions(found)
    alone: Params = {"concurrency": 1}
    counts = [_distinct(samples, point) for point in (alone, *settings.crowd_points())]
    yield from probes.checked(counts, {"distinct_outputs": settings.max_distinct_outputs})
    said = (f"{each.value:g} in {each.n} at concurrency {each.params['concurrency']}" for each in counts if each.value)
    yield conclusion(f"The most distinct outputs that one greedy request gave: {', '.join(said)}.")
    if found:
        yield conclusion(
            "Drift, KL and flips compare this server with itself, in calls of other sizes. To compare it with the "
            "model or with another server, run fidelity."
        )
    if not sized and not crowds and settings.crowd_points():
        yield Caution("The server gives no log-probabilities, so only its texts are compared.")


def _distinct(samples: Sequence[Sample], point: Params) -> Result:
    copies = round(max(values(samples, "sent", COPIES, point)))
    return Result("distinct_outputs", max(values(samples, "distinct", COPIES, point)), n=copies, params=point)


SUITE = Suite(
    name="numerics",
    question="How much do batching and load move the server's own answers, and have they changed?",
    version=1,
    settings=Settings,
    common=("model", "batch_sizes", "concurrency", "cases", "output_tokens", "requests"),
    needs=(Ability.REQUESTS,),
    short_texts=CROWD_ARMS,
    metrics=(
        *probes.metrics(whole_vocabulary=False),
        Metric(
            "distinct_outputs",
            "Distinct outputs of one request",
            "outputs",
            "lower",
            None,  # it takes a near tie to show at all, so it comes and goes
            "The most different answers that the copies of one greedy request got.",
            headline=True,
            against="itself",
        ),
        *pinned.METRICS,
    ),
    run="bench.suites.numerics.served.run:run",
    summarise=summarise,
    samples=("logprob_drift", "candidate_drift", "kl", "flip", "flip_margin", "bit_identical", "distinct"),
    details=("transcript", "flip", "worst_step", "pinned_divergence", "divergence"),
    finding=finding,
    against_baseline=pinned.against_baseline,
)
