"""Agreement with the reference, relevance and speed, at each point."""

from collections.abc import Iterator, Sequence

import numpy as np

from bench.measure.intervals import Estimate, mean, median, percentile, proportion, ratio_of_sums, share
from bench.measure.samples import by_case, values
from bench.spec.display import interval, number, point_label
from bench.spec.events import Caution, conclusion
from bench.spec.finding import Results, value_of, where
from bench.spec.suite import Finding
from bench.suites.retrieval.rankings import ABSENT, BEAM, CLEAR, NEAR_TIE
from bench.suites.retrieval.relevance import MEASURES
from bench.suites.retrieval.settings import OF_REFERENCE, REFERENCE, VARIANT, Settings
from storage.records import Check, Params, Result, Sample

_RATES = {"identical": "identical_rate", "same_order": "same_order_rate", "clear": "clear_difference_rate"}
_CHECKED = {"overlap_at_k": "mean overlap", "top1_agreement": "top-1 agreement"}
_WORDS = {
    NEAR_TIE: "by near ties",
    BEAM: "by the beam's width",
    CLEAR: "by a margin too wide for a tie",
    ABSENT: "by documents that are not in the index",
}


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    block = max(*settings.concurrency, settings.reference_concurrency)
    for point in settings.points():
        yield from _agreement(settings, samples, point)
        yield from _speed(samples, VARIANT, point)
        if not settings.is_against_lists:
            seconds = (_by_block(samples, *arm, block) for arm in ((REFERENCE, OF_REFERENCE), (VARIANT, point)))
            yield ratio_of_sums(*seconds).result("speedup", point)
        if settings.judgments:
            yield from _relevance(samples, VARIANT, point)
    if not settings.is_against_lists:
        yield from _speed(samples, REFERENCE, OF_REFERENCE)
    if settings.judgments:
        yield from _relevance(samples, REFERENCE, OF_REFERENCE)
    for arm, point in ((VARIANT, {}), (REFERENCE, OF_REFERENCE)):
        if documents := values(samples, "documents", arm, {}):
            # No interval: the batches are sorted by length, so their spread is no noise.
            speed = sum(documents) / sum(values(samples, "indexing_seconds", arm, {}))
            yield Result("documents_per_s", speed, n=len(documents), params=point)


def finding(results: Results) -> str:
    """The variant that agrees least with the reference, and what it gains."""
    if not (overlaps := results.known("overlap_at_k")):
        return ""
    worst = min(overlaps, key=value_of)
    among = f", the least of {len(overlaps)} variants" if overlaps[1:] else ""
    text = f"The lists overlap the reference's by {results.words(worst)}{where(worst)}{among}."
    speedup = results.at("speedup", worst.params)
    return f"{text} There, the speed is {results.words(speedup)} the reference's." if speedup else text


def _agreement(settings: Settings, samples: Sequence[Sample], point: Params) -> Iterator[Finding]:
    overlap, top1 = (by_case(samples, name, VARIANT, point) for name in ("overlap", "top1"))
    yield from _checked("overlap_at_k", _mean_share(overlap), overlap, point, settings.min_agreement)
    yield from _checked("top1_agreement", proportion(list(top1.values())), top1, point, settings.min_agreement)
    for name, metric in _RATES.items():
        outcomes = by_case(samples, name, VARIANT, point)
        yield proportion(list(outcomes.values())).result(metric, point, outcomes)
    for name in ("margin", "score_drift"):
        if found := values(samples, name, VARIANT, point):
            yield Result(f"max_{name}", max(found), n=len(found), params=point)
    counts = {words: len(values(samples, why.replace(" ", "_"), VARIANT, point)) for why, words in _WORDS.items()}
    causes = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
    differ = f"{sum(counts.values())} of {len(overlap)} lists differ from the reference's: {causes}"
    same = f"all {len(overlap)} lists equal the reference's, in order"
    yield conclusion(f"At {point_label(point)}, {differ if causes else same}.", **point)
    if short := sum(values(samples, "short", VARIANT, point)):
        fix = "The corpus is that small." if settings.corpus else "The beam's codes lead to no more URLs than that."
        yield Caution(f"At {point_label(point)}, {short:.0f} lists are shorter than k = {settings.k}. {fix}")


def _checked(
    metric: str, estimate: Estimate, cases: dict[str, float], point: Params, limit: float
) -> Iterator[Finding]:
    yield estimate.result(metric, point, cases)
    passed = estimate.value is not None and round(estimate.value, 12) >= limit
    name = f"{_CHECKED[metric]} at {point_label(point)}"
    yield Check(metric, passed, f"The {name} is {number(estimate.value)}; it must be at least {limit}.", point)
    if 0 < limit < 1 and not estimate.excludes(limit):
        yield Caution(
            f"Too small for a verdict beyond these {estimate.n} queries: the interval of the {name} "
            f"({interval(estimate.low, estimate.high) or 'unknown'}) includes {limit}. Use more queries."
        )


def _speed(samples: Sequence[Sample], arm: str, point: Params) -> Iterator[Result]:
    queries, seconds = (values(samples, name, arm, point) for name in ("queries", "seconds"))
    yield ratio_of_sums(queries, seconds).result("queries_per_s", point)
    full = [1000 * each for each, size in zip(seconds, queries, strict=True) if size == queries[0]]
    yield median(full).result("latency_ms", point)
    yield percentile(full, 95).result("latency_p95_ms", point)


def _by_block(samples: Sequence[Sample], arm: str, point: Params, block: int) -> list[float]:
    """The seconds of each block of queries. A batch's are spread evenly over its own."""
    sizes, seconds = (np.array(values(samples, name, arm, point)) for name in ("queries", "seconds"))
    each = np.repeat(seconds / sizes, sizes.astype(int))
    return [float(total) for total in np.add.reduceat(each, range(0, len(each), block))]


def _relevance(samples: Sequence[Sample], arm: str, point: Params) -> Iterator[Result]:
    for name, metric in MEASURES.items():
        scores = by_case(samples, name, arm, point)
        yield _mean_share(scores).result(metric, point, scores)
        if arm == VARIANT:
            before = by_case(samples, name, REFERENCE, OF_REFERENCE)
            yield mean([scores[case] - before[case] for case in scores]).result(f"{metric}_change", point)


def _mean_share(cases: dict[str, float]) -> Estimate:
    return share(list(cases.values()), [1] * len(cases))
