"""What guesses the next tokens: a smaller model, or the text so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bench.engines.model import Model, load_tokenizer
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError

CONFIDENCE_TOKENS = 10  # the drafter's confidence is its top probability among this many tokens
MAX_EXTRA_TOKENS = 128  # sizes of one family differ by a few added tokens; llama.cpp allows as many
LONGEST_MATCH = 8


class Drafter(Protocol):
    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        """For one generation: each call's tokens are the last call's, the guesses that stood, and one more."""


class ModelDrafter:
    """Greedy tokens, for as long as the model is sure enough of them."""

    def __init__(self, draft: Model, target: Model, p_min: float) -> None:
        self._reader, self._rows, self._target, self._p_min = draft.reader(rewindable=True), draft.rows, target, p_min

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        self._reader.rewind(len(tokens) - 1)
        guesses: list[int] = []
        unread = tokens[self._reader.length :]
        while len(guesses) < most and max(unread) < self._rows:  # the target's rows may be padded further
            logits = self._reader.read(unread)[: self._target.rows]
            top = logits.topk(min(CONFIDENCE_TOKENS, len(logits)))
            if float(top.values.softmax(-1)[0]) < self._p_min:
                break
            unread = [int(logits.argmax())]  # topk breaks ties in no fixed order
            guesses += unread
            if guesses[-1] in self._target.end_tokens:
                break
        return guesses


@dataclass(frozen=True)
class NgramDrafter:
    """What followed the longest earlier match of the last tokens; of equally long ones, the latest."""

    shortest_match: int

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        best, follows = self.shortest_match - 1, len(tokens)
        for end in range(len(tokens) - 1, 0, -1):
            length = 0
            while length < min(end, max(LONGEST_MATCH, self.shortest_match)) and (
                tokens[end - 1 - length] == tokens[-1 - length]
            ):
                length += 1
            if length > best:
                best, follows = length, end
        return list(tokens[follows : follows + most])


def draft_settings(target: ModelSettings, draft: str) -> ModelSettings:
    """It runs as the target does, but needs no invariance: its guesses are only guesses."""
    return replace(target, model=draft, revision="", invariant=False)


def require_same_tokenizer(target: ModelSettings, draft: ModelSettings) -> None:
    """Before any weights are loaded. The models' output rows may be padded differently."""
    ours, theirs = (set(load_tokenizer(each).get_vocab().items()) for each in (target, draft))
    if not (ours <= theirs or theirs <= ours) or abs(len(ours) - len(theirs)) > MAX_EXTRA_TOKENS:
        raise RunError(
            f"{draft.model} cannot draft for {target.model}: their tokenizers differ. "
            "Set draft to a smaller model of the same family, or to ngram."
        )
