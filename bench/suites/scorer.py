"""A reference model in this process, which reads what another model wrote. `numerics` and `fidelity` share it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from bench.engines.device import Placement
from bench.engines.model import Model
from bench.measure.context import Context
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError
from bench.spec.transcripts import END, Step, Token
from bench.suites.loading import open_model

CALL_TOKENS = 256  # read at once, which bounds the memory that the logits take


class Scorer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._name = cache(lambda id: END if id in model.end_tokens else model.piece(id))

    def logits(self, prompt: Sequence[int], tokens: Sequence[int], per_call: int = CALL_TOKENS) -> Iterator[Tensor]:
        """Before each of the tokens and after the last, each [vocab]."""
        reader = self.model.reader()
        yield reader.read(prompt)
        for start in range(0, len(tokens), per_call):
            yield from reader.read_each(tokens[start : start + per_call])

    def step(self, logits: Tensor, token: int | None, candidates: int) -> Step:
        """That token beside the top candidates. None stands for the likeliest end token."""
        logprobs = log_probabilities(logits)
        top, ends = logprobs.topk(min(candidates, len(logprobs))), self.model.end_tokens
        if token is None:
            token = max((id for id in ends if id < len(logprobs)), key=lambda id: float(logprobs[id]), default=0)
        pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        ranked = tuple(Token(self._name(id), value, id) for id, value in pairs if value > -torch.inf)
        return Step(Token(self._name(token), float(logprobs[token]), token), ranked)


def plain(settings: ModelSettings, reference: str) -> ModelSettings:
    """The reference as stock transformers runs it. Without a name, it is the model of the settings."""
    source = replace(settings, model=reference, revision="") if reference else settings
    return replace(source, attention="auto", invariant=False, tuned=False)


def open_scorer(settings: ModelSettings, placement: Placement, bench: Context, dtype: str = "float32") -> Scorer:
    return Scorer(open_model(settings, replace(placement, dtype=dtype), bench, "reference"))


def log_probabilities(logits: Tensor) -> Tensor:
    """It uses float64: the KL of float32 drift is about 1e-11, far below float32's own rounding."""
    found = logits.cpu().double().log_softmax(-1)
    if found.isnan().any():
        raise RunError("The model overflowed and gave NaN. Try dtype=bfloat16 or float32.")
    return found
