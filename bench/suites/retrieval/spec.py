from bench.spec.engines import Ability
from bench.spec.suite import Metric, Suite
from bench.suites.retrieval.settings import Settings
from bench.suites.retrieval.summary import finding, summarise


def _rate(name: str, label: str, definition: str, *, headline: bool = False) -> Metric:
    return Metric(name, label, "share", "higher", "rate", definition, headline)


_RELEVANCE = (
    _rate("recall_at_k", "Recall", "The share of a query's relevant documents that are in its list."),
    _rate("mrr", "Mean reciprocal rank", "1 over the rank of the first relevant document; 0 if none is in the list."),
    _rate(
        "ndcg_at_k",
        "nDCG",
        "Normalised discounted cumulative gain, with the grade as the gain, as in trec_eval.",
        headline=True,
    ),
)
_CHANGE = "This search's score minus the reference's, paired by query."

SUITE = Suite(
    name="retrieval",
    question="Did an optimisation change what the retriever returns?",
    version=2,
    settings=Settings,
    common=("model", "dtype", "against", "concurrency", "beam", "k"),
    needs=(Ability.HIDDEN_STATES,),
    metrics=(
        _rate(
            "overlap_at_k",
            "Overlap",
            "The share of the reference's top k that the search returns in its own, averaged over queries.",
            headline=True,
        ),
        _rate("top1_agreement", "Same first result", "Queries whose first result is the reference's.", headline=True),
        _rate(
            "identical_rate", "Identical sets", "Queries whose top k are the reference's, in any order.", headline=True
        ),
        _rate("same_order_rate", "Identical lists", "Queries whose top k are the reference's, in its order."),
        Metric(
            "clear_difference_rate",
            "Clear differences",
            "share",
            "lower",
            "rate",
            "Queries whose lists differ by more than a near tie or the beam's width.",
        ),
        Metric(
            "max_margin",
            "Largest margin",
            "score",
            "lower",
            None,
            "The widest gap in score between two documents that the two searches rank differently, in nats or in "
            "similarity. 0 if no list differs.",
        ),
        Metric(
            "max_score_drift",
            "Largest score drift",
            "score",
            "lower",
            None,
            "The largest difference between a document's score here and in the reference search.",
        ),
        Metric(
            "queries_per_s",
            "Search speed",
            "queries/s",
            "higher",
            "timing",
            "Queries per second, from text to results. The interval is over the batches.",
            headline=True,
        ),
        Metric("latency_ms", "Latency", "ms", "lower", "timing", "The median time of a full batch."),
        Metric(
            "latency_p95_ms",
            "Latency, p95",
            "ms",
            "lower",
            None,
            "The 95th percentile of a full batch's time. Unknown with fewer than 20 full batches.",
        ),
        Metric(
            "speedup",
            "Speedup",
            "x",
            "higher",
            "timing",
            "The reference search's time divided by this one's, on the same queries, timed in turns.",
            headline=True,
        ),
        Metric(
            "documents_per_s",
            "Indexing speed",
            "documents/s",
            "higher",
            "timing",
            "Documents embedded per second, in batches of 32 sorted by length.",
        ),
        *_RELEVANCE,
        *(
            Metric(f"{m.name}_change", f"{m.label}, change", "share", "higher", None, _CHANGE, is_difference=True)
            for m in _RELEVANCE
        ),
    ),
    run="bench.suites.retrieval.run:run",
    summarise=summarise,
    samples=(
        *("overlap", "top1", "identical", "same_order", "margin", "score_drift"),
        *("recall", "reciprocal_rank", "ndcg", "queries", "seconds"),
    ),
    details=("difference",),
    finding=finding,
    breakdowns=("arm",),  # the reference's own figures are context
)
