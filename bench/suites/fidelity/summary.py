"""Summarises a fidelity run. The tokens of a reply are not independent, so intervals are over the replies."""

from collections.abc import Callable, Iterator, Sequence

from bench.measure.intervals import proportion, ratio_of_sums, share
from bench.measure.samples import Cases, cases, values
from bench.spec.display import count, number, percent, point_label
from bench.spec.events import Caution, conclusion
from bench.spec.suite import Finding
from bench.suites.fidelity.settings import CANDIDATES, Scoring
from bench.suites.fidelity.tally import Tally
from bench.suites.fidelity.verdict import FAITHFUL, allowed, other_template, verdict
from storage.records import Check, Params, Result, Sample

ARM = "deployment"
FEW_TOKENS = 500


def summarise(settings: Scoring, samples: Sequence[Sample]) -> Iterator[Finding]:
    reference = settings.reference or f"the same model in {settings.reference_dtype}"
    cautions, listed = list[str](), round(max(values(samples, "kl_candidates", "reference", {}), default=CANDIDATES))
    for point in settings.points():
        sums = cases(samples, ARM, point)
        replies = {case: Tally(**row) for case, row in sums.items()}
        yield from _results(sums, point, listed)
        passed, message = verdict(replies)
        if tokens := round(sums.total("tokens")):
            yield Result("rounding_margin", allowed(replies.values()) / tokens, n=len(replies), params=point)
            yield conclusion(_in_words(sums, point, reference))
        where = f"At {point_label(point)}: " if len(settings.concurrency) > 1 else ""
        yield Check(FAITHFUL, passed, where + message, point)
        if passed and (template := other_template(replies.values())):
            cautions.append(f"{template} The margins do not show it, so the server may only count in another way.")
        if passed and tokens < FEW_TOKENS:
            cautions.append(f"Under {FEW_TOKENS} tokens can show only a large fault. Raise cases or output_tokens.")
    yield from map(Caution, dict.fromkeys(cautions))


def _in_words(sums: Cases, point: Params, reference: str) -> str:
    agreement, margin, *_ = _results(sums, point)

    def figure(found: Result, words: Callable[[float], str], unit: str = "") -> str:
        low, high = found.ci_low, found.ci_high
        bounds = "no interval" if low is None or high is None else f"95% interval {words(low)} to {words(high)}"
        return f"{words(found.value or 0)}{unit} ({bounds})"

    return (
        f"At concurrency {point['concurrency']}, {figure(agreement, percent)} of the deployment's "
        f"{count(round(sums.total('tokens')), 'token')} are the first choice of {reference}, and the mean margin is "
        f"{figure(margin, number, ' nats')}."
    )


def _results(sums: Cases, point: Params, listed: int = CANDIDATES) -> Iterator[Result]:
    """A KL over fewer `listed` candidates is a lower bound than the usual one, and so another series."""
    read = Cases({case: row for case, row in sums.items() if row["tokens"]})
    agreed, margin, tokens = map(read.column, ("agreed", "margin", "tokens"))
    yield share(agreed, tokens, are_trials=True).result("top1_agreement", point, read.ratios("agreed", "tokens"))
    yield ratio_of_sums(margin, tokens).result("mean_margin", point, read.ratios("margin", "tokens"))
    if known := Cases({case: row for case, row in sums.items() if row["kl_tokens"]}):
        kl = ratio_of_sums(known.column("kl"), known.column("kl_tokens"))
        at = point | ({"candidates": listed} if listed < CANDIDATES else {})
        yield kl.result("mean_kl", at, known.ratios("kl", "kl_tokens"))
    if same := {case: float(not row["prompt_excess"]) for case, row in sums.items() if row["prompt_counted"]}:
        yield proportion(list(same.values())).result("prompt_agreement", point, same)
