"""Recall, reciprocal rank and nDCG of one list, as trec_eval defines them."""

import math
from collections.abc import Iterable, Mapping, Sequence

MEASURES = {"recall": "recall_at_k", "reciprocal_rank": "mrr", "ndcg": "ndcg_at_k"}  # each sample's metric


def relevance(ids: Sequence[str], grades: Mapping[str, int], k: int) -> dict[str, float]:
    """A grade of 1 or more is relevant, and is the document's gain. A document that is listed twice counts once."""
    unused = {id: grade for id, grade in grades.items() if grade > 0}
    relevant, ideal = len(unused), _discounted(sorted(unused.values(), reverse=True)[:k])
    gains = [unused.pop(id, 0) for id in ids[:k]]
    return {
        "recall": sum(map(bool, gains)) / relevant if relevant else 0.0,
        "reciprocal_rank": next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0.0),
        "ndcg": _discounted(gains) / ideal if relevant else 0.0,
    }


def _discounted(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
