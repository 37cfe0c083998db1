"""Constrained two-level beam search: only codes that lead to a row of the table may be chosen.

A row's score is the sum of its two codes' log-probabilities, each normalised over the valid codes alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.engines.retriever import PaddedBatch, Retriever
from bench.spec.errors import RunError


class Hit(NamedTuple):
    row: int
    log_probability: float


def search(retriever: Retriever, prompts: Sequence[Sequence[int]], k: int) -> list[list[Hit]]:
    """The best k rows for each prompt, best first, from a beam of k. Each prompt is read once."""
    batch = PaddedBatch(retriever.model, prompts, retriever.sizes.pad_token)
    first_scores, first_codes = _best_first_codes(retriever, batch.hidden, k)
    batch.branch(retriever.sizes.text_tokens + first_codes)
    hidden = batch.hidden.unflatten(0, first_codes.shape)
    return [_best_rows(retriever, *beams, k) for beams in zip(first_codes, first_scores, hidden, strict=True)]


@torch.no_grad()
def search_uncached(retriever: Retriever, prompt: Sequence[int], k: int) -> list[Hit]:
    """The same search with no cache, no padding and one beam's children at a time. It makes reference lists."""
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


def _best_first_codes(retriever: Retriever, hidden: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Scores and codes, both [prompts, beams]."""
    childless = np.diff(retriever.table.starts) == 0
    logits = (hidden @ retriever.head(0).T).float()
    if logits.isnan().any():
        raise RunError(f"{retriever.model.name} gives NaN scores. Try dtype=float32.")
    logits = logits.masked_fill(torch.from_numpy(childless).to(logits.device), -math.inf)
    scores, codes = logits.log_softmax(-1).topk(min(k, int((~childless).sum())))
    return scores, codes


def _best_rows(retriever: Retriever, codes: Tensor, scores: Tensor, hidden: Tensor, k: int) -> list[Hit]:
    """For one prompt's beams: their codes and scores [beams], and their states [beams, hidden]."""
    children = [retriever.table.children(code) for code in codes.tolist()]
    counts, rows = [len(rows) for rows in children], np.concatenate(children)
    beam_of_row = np.repeat(np.arange(len(counts)), counts)
    logits = (hidden @ retriever.head(1).T)[beam_of_row, retriever.table.second[rows]].float().cpu()
    beams = zip(scores.tolist(), logits.split(counts), strict=True)
    best = torch.cat([score + part.log_softmax(0) for score, part in beams]).topk(min(k, len(rows)))
    return [Hit(int(rows[i]), value) for i, value in zip(best.indices.tolist(), best.values.tolist(), strict=True)]
