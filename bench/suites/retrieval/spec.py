from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.intervals import Estimate, proportion, ratio_of_sums, share
from bench.measure.samples import by_case, values
from bench.spec.common import STARTER_RETRIEVER, RunSettings, cases_setting, model_setting
from bench.spec.display import interval, number
from bench.spec.engines import Ability
from bench.spec.events import Caution
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from storage.records import Check, Params, Sample


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    model: str = model_setting(
        STARTER_RETRIEVER,
        "A retriever's hub name or folder. starter: a small one over Python's standard library, built once.",
    )
    k: int = setting(
        20,
        Role.IDENTITY,
        "How many of the top URLs are compared. The beam is always 20.",
        minimum=1,
        maximum=20,
    )
    cases: int = cases_setting(0, "How many of the folder's reference queries. 0: all.", minimum=0)
    concurrency: tuple[int, ...] = setting(
        (8,), Role.PARAMETER, "Queries searched together in one batch.", minimum=1, maximum=4096
    )
    min_agreement: float = setting(
        0.9, Role.INCIDENTAL, "The check: overlap and top-1 agreement reach this.", minimum=0, maximum=1
    )


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    for concurrency in settings.concurrency:
        point: Params = {"concurrency": concurrency}
        overlap, top1, identical = (
            by_case(samples, name, "search", point) for name in ("overlap", "top1", "identical")
        )
        mean_overlap, limit = share(list(overlap.values()), [1] * len(overlap)), settings.min_agreement
        yield from _checked("overlap_at_k", mean_overlap, overlap, point, limit)
        yield from _checked("top1_agreement", proportion(list(top1.values())), top1, point, limit)
        yield proportion(list(identical.values())).result("identical_rate", point, identical)
        queries, seconds = (values(samples, name, "search", point) for name in ("queries", "seconds"))
        yield ratio_of_sums(queries, seconds).result("queries_per_s", point)


def _checked(
    metric: str, estimate: Estimate, cases: dict[str, float], point: Params, limit: float
) -> Iterator[Finding]:
    yield estimate.result(metric, point, cases)
    passed = estimate.value is not None and round(estimate.value, 12) >= limit
    yield Check(metric, passed, f"{metric} is {number(estimate.value)}; it must be at least {limit}.", point)
    if 0 < limit < 1 and not estimate.excludes(limit):
        yield Caution(
            f"Too small for a verdict beyond these {estimate.n} queries: the interval of {metric} "
            f"({interval(estimate.low, estimate.high) or 'unknown'}) includes {limit}. Use more queries."
        )


SUITE = Suite(
    name="retrieval",
    question="Does the retriever still return its reference lists?",
    version=1,
    settings=Settings,
    needs=(Ability.HIDDEN_STATES,),
    metrics=(
        Metric(
            "overlap_at_k",
            "Overlap",
            "share",
            "higher",
            "rate",
            "The share of the reference's top k URLs that the search returns in its own, averaged over queries.",
            headline=True,
        ),
        Metric(
            "top1_agreement",
            "Same first URL",
            "share",
            "higher",
            "rate",
            "Queries whose first URL is the reference's.",
            headline=True,
        ),
        Metric(
            "identical_rate",
            "Identical sets",
            "share",
            "higher",
            "rate",
            "Queries whose top k URLs are the reference's, in any order.",
            headline=True,
        ),
        Metric(
            "queries_per_s",
            "Search speed",
            "queries/s",
            "higher",
            "timing",
            "Queries over the seconds from their text to their URLs. The interval is over the batches.",
            headline=True,
        ),
    ),
    run="bench.suites.retrieval.run:run",
    summarise=summarise,
)
