"""The finding of a numerics run, on any engine."""

from bench.spec.display import number
from bench.spec.finding import Results, value_of, where


def finding(results: Results) -> str:
    """Outputs that have changed come first. It is empty for a server that gives no log-probabilities."""
    sentences = []
    if (pinned := results.at("baseline_agreement", {})) and pinned.value != 1:
        sentences.append(f"Outputs have changed: {results.words(pinned)} are still those of the pinned run.")
    drift = max(results.known("max_logprob_drift"), key=value_of, default=None)
    flips = max(results.known("flip_rate"), key=lambda each: (each.value, each.ci_high or 0), default=None)
    if drift and flips:
        sentences.append(
            f"Batching moved a log-probability by up to {number(drift.value)} nats,{where(drift)}."
            if drift.value
            else "Batching moved no log-probability."
        )
        sentences.append(
            f"It changed the preferred token at {results.words(flips)} of the steps{where(flips)}."
            if flips.value
            else f"It changed no preferred token: {results.words(flips)} of the steps flipped."
        )
    sentences += (
        f"The reference prefers another token at {results.words(each)} of the steps."
        for each in results.known("reference_flip_rate")
    )
    return " ".join(sentences)
