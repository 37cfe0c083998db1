"""Constrained two-level beam search: only codes that lead to a row of the table may be chosen.

A row's score is the sum of its two codes' log-probabilities, each normalised over the valid codes alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.engines.retriever import Retriever
from bench.engines.tree import open_tree, outputs_of
from bench.spec.errors import RunError


class Hit(NamedTuple):
    row: int
    log_probability: float


@dataclass(frozen=True)
class Beam:
    """All that the search for one prompt has scored."""

    first_scores: Tensor  # [codes]
    rows: NDArray[np.int64]  # the children of the first codes that it kept
    scores: Tensor  # of those rows

    def best(self, k: int) -> list[Hit]:
        top = self.scores.topk(min(k, len(self.rows)))
        return list(map(Hit, self.rows[top.indices.numpy()].tolist(), top.values.tolist()))


@torch.no_grad()
def search(retriever: Retriever, prompts: Sequence[Sequence[int]], width: int) -> list[Beam]:
    """Each prompt is read once, and its first codes all see that one copy of its keys and values."""
    tree = open_tree(retriever.model.module.base_model)
    width = min(width, int(np.count_nonzero(np.diff(retriever.table.starts))))
    roots = tree.start(prompts, leaves=width)
    first_scores = retriever.first_logits(outputs_of(roots)).log_softmax(-1)
    _require_numbers(retriever, first_scores)
    codes = first_scores.topk(width).indices.tolist()
    beams = [[root.child(retriever.sizes.text_tokens + c) for c in own] for root, own in zip(roots, codes, strict=True)]
    tree.read([node for nodes in beams for node in nodes])
    return [_children(retriever, *each) for each in zip(first_scores, codes, map(outputs_of, beams), strict=True)]


def _children(retriever: Retriever, first_scores: Tensor, codes: list[int], hidden: Tensor) -> Beam:
    """For one prompt's first codes, and its states after each [codes, hidden]. Only their children's rows are read."""
    children = [retriever.table.children(code) for code in codes]
    counts, rows = [len(rows) for rows in children], np.concatenate(children)
    logits = retriever.second_logits(hidden, torch.from_numpy(retriever.table.second[rows].astype(np.int64)), counts)
    parts = zip(first_scores[codes].tolist(), logits.cpu().split(counts), strict=True)
    scores = torch.cat([score + part.log_softmax(0) for score, part in parts])
    _require_numbers(retriever, scores)
    return Beam(first_scores, rows, scores)


def _require_numbers(retriever: Retriever, scores: Tensor) -> None:
    if scores.isnan().any():
        raise RunError(f"{retriever.model.name} gives NaN scores. Try dtype=float32.")


@torch.no_grad()
def search_uncached(retriever: Retriever, prompt: Sequence[int], k: int) -> list[Hit]:
    """The best k from a beam of k: no cache, no mask, one code's children at a time. It makes reference lists."""
    body, table, device = retriever.model.module.base_model, retriever.table, retriever.model.device

    def last_hidden(rows: list[list[int]]) -> Tensor:
        hidden: Tensor = body(torch.tensor(rows, device=device), use_cache=False).last_hidden_state
        return hidden[:, -1]

    valid = np.flatnonzero(np.diff(table.starts)).tolist()
    scores = (retriever.head(0)[valid] @ last_hidden([list(prompt)])[0]).log_softmax(0).tolist()
    beams = sorted(zip(scores, valid, strict=True), reverse=True)[:k]
    states = last_hidden([[*prompt, retriever.sizes.text_tokens + code] for _, code in beams])
    hits = []
    for (score, code), state in zip(beams, states, strict=True):
        rows = table.children(code)
        seconds = (retriever.head(1)[table.second[rows].tolist()] @ state).log_softmax(0).tolist()
        hits += [Hit(int(row), score + second) for row, second in zip(rows, seconds, strict=True)]
    return sorted(hits, key=lambda hit: -hit.log_probability)[:k]
