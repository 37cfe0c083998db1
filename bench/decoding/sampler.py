"""Draws the next token: soft cap, bans, hook, repetition penalty, temperature, top-k, top-p."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.engines.model import Model
from bench.spec.sampling import Sampling


@dataclass(frozen=True)
class Hook:
    """Adjusts one row's logits [vocab], given the tokens generated so far; for a grammar, say.

    A step at which it bans every token is drawn without it.
    """

    adjust: Callable[[Sequence[int], Tensor], Tensor]
    penalise: bool = True  # False switches the repetition penalty off


def banned_tokens(model: Model) -> Tensor:
    """True for padding rows, and for special tokens other than end tokens: [vocab]."""
    banned = torch.ones(model.rows, dtype=torch.bool)
    banned[[*model.ordinary_tokens, *(token for token in model.end_tokens if token < model.rows)]] = False
    return banned.to(model.device)


class Sampler:
    """A `Pick` for one generation. Equal seeds give equal tokens on the same kind of device."""

    def __init__(self, settings: Sampling, banned: Tensor, seed: int, hook: Hook | None = None) -> None:
        self._settings = settings
        self._banned = banned
        self._hook = hook
        self._generator = torch.Generator(banned.device).manual_seed(seed)
        self._prompt_length: int | None = None

    def __call__(self, logits: Tensor, rows: Sequence[Sequence[int]]) -> list[int]:
        return torch.multinomial(self.probabilities(logits, rows), 1, generator=self._generator)[:, 0].tolist()

    def probabilities(self, logits: Tensor, rows: Sequence[Sequence[int]]) -> Tensor:
        """What the draw is from: [rows, vocab]."""
        settings = self._settings
        if self._prompt_length is None:
            self._prompt_length = len(rows[0])
        if settings.soft_cap:
            logits = settings.soft_cap * torch.tanh(logits / settings.soft_cap)
        logits = logits.masked_fill(self._banned, -math.inf)
        if self._hook:
            for index, row in enumerate(rows):
                adjusted = self._hook.adjust(row[self._prompt_length :], logits[index].clone())
                if adjusted.isfinite().any():
                    logits[index] = adjusted
        penalise = self._hook is None or self._hook.penalise
        if penalise and settings.repetition_penalty != 1 and settings.repetition_window:
            recent = torch.tensor([row[-settings.repetition_window :] for row in rows], device=logits.device)
            logits = _penalise(logits, recent, settings.repetition_penalty)
        return _top_p(_top_k(logits / settings.temperature, settings.top_k).softmax(-1), settings.top_p)


def _penalise(logits: Tensor, recent: Tensor, penalty: float) -> Tensor:
    """A token that occurs twice in `recent` is written twice with one value, so it is penalised once."""
    seen = logits.gather(1, recent)
    return logits.scatter(1, recent, torch.where(seen < 0, seen * penalty, seen / penalty))


def _top_k(logits: Tensor, k: int) -> Tensor:
    """Ties with the k-th token stay in."""
    if not 0 < k < logits.shape[1]:
        return logits
    return logits.masked_fill(logits < logits.topk(k).values[:, -1:], -math.inf)


def _top_p(probabilities: Tensor, p: float) -> Tensor:
    """A token stays in while the likelier ones hold at most p."""
    if p >= 1:
        return probabilities
    ranked, tokens = probabilities.sort(descending=True)
    kept = ranked.masked_fill(ranked.cumsum(-1) - ranked > p, 0)
    return torch.zeros_like(probabilities).scatter(1, tokens, kept / kept.sum(-1, keepdim=True))
