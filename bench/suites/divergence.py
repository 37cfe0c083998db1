"""Where two greedy outputs of one prompt part, and how close the choice was."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.spec.settings import Role, setting
from bench.spec.transcripts import END, TOP, Step, Token, Transcript

EXPLAINED = "explained by batch numerics"
NEAR_TIE = "near tie"
UNEXPLAINED = "unexplained"
UNDETERMINED = "undetermined"
CONTEXT_TOKENS = 24


def tie_margin_setting() -> float:
    help = (
        "The largest gap in log-probability between two tokens that counts as a near tie, which rounding may "
        "flip. bfloat16 moves each by up to about 0.25."
    )
    return setting(0.5, Role.INCIDENTAL, help, minimum=0)


@dataclass(frozen=True)
class Divergence:
    step: int
    before: str
    first: Step
    second: Step
    margin: float | None  # nats by which an arm preferred its own token to the other's
    is_lower_bound: bool  # the other's token was not among its top candidates

    def by_margin(self, tie_margin: float) -> str:
        """The verdict where the calls are unknown, and so cannot be replayed."""
        if self.margin is not None and self.margin > tie_margin:
            return UNEXPLAINED
        return UNDETERMINED if self.margin is None or self.is_lower_bound else NEAR_TIE

    def to_data(self, arms: tuple[str, str], verdict: str) -> dict[str, Any]:
        return {
            "step": self.step,
            "before": self.before,
            arms[0]: self.first.chosen.text,
            arms[1]: self.second.chosen.text,
            "margin": self.margin,
            "margin_is_lower_bound": self.is_lower_bound,
            "verdict": verdict,
            f"{arms[0]}_top": self.first.pairs(),
            f"{arms[1]}_top": self.second.pairs(),
        }


def first_divergence(first: Transcript, second: Transcript) -> Divergence | None:
    """The first step at which they differ, if any. The margin is the first's, or the second's if that has none."""
    first, second = _with_one_end_token(first, second)
    if first.has_tokens != second.has_tokens:
        first, second = first.in_words(), second.in_words()
    pairs = enumerate(zip(first.steps, second.steps, strict=False))
    if (index := next((i for i, (one, other) in pairs if not one.chosen.is_same(other.chosen)), None)) is None:
        return None
    steps = first.steps[index], second.steps[index]
    own, other = steps if steps[0].top else steps[::-1]
    ours, theirs = own.logprob_of(own.chosen), own.at_most(other.chosen)
    if other.chosen == Token(END):  # an ending that a server only implied: its token may be in the top by its name
        theirs = own.logprob_of(other.chosen)
    margin = None if ours is None or theirs is None else abs(ours - theirs)
    before = "".join(step.chosen.text for step in first.steps[max(0, index - CONTEXT_TOKENS) : index])
    return Divergence(index, before, *steps, margin, margin is not None and own.logprob_of(other.chosen) is None)


def shared_steps(first: Transcript, second: Transcript) -> Iterator[tuple[int, Step, Step]]:
    """The steps at which both have candidates, up to and including the first that differs."""
    first, second = _with_one_end_token(first, second)
    for index, (one, other) in enumerate(zip(first.steps, second.steps, strict=False)):
        if one.top and other.top:
            yield index, one, other
        if not one.chosen.is_same(other.chosen):
            return


def _with_one_end_token(first: Transcript, second: Transcript) -> tuple[Transcript, Transcript]:
    """Only a transcript that ended knows the name of the end token, which the other may have among its candidates."""
    name = first.end_token or second.end_token
    return (first.with_end_token(name), second.with_end_token(name)) if name else (first, second)


def drifts(first: Step, second: Step) -> list[float]:
    """How far each of the first's top candidates moved; at least, for one that has left the second's top."""
    found = []
    for token in first.top[:TOP]:
        gap = (token.logprob or 0.0) - (second.at_most(token) or 0.0)
        found.append(max(0.0, gap) if second.logprob_of(token) is None else abs(gap))
    return found


def kl_of_tops(first: Step, second: Step) -> float:
    """KL(first ‖ second) over the candidates that both list, with all other tokens as one.

    Merging tokens can only lower a KL, so that over the whole vocabulary is at least this.
    """
    known = [(each.logprob, second.logprob_of(each)) for each in first.top]
    ours, theirs = np.exp(np.array([pair for pair in known if None not in pair], float).reshape(-1, 2).T.clip(-600))
    ours, theirs = (np.append(each, max(1 - each.sum(), 1e-7)) for each in (ours, theirs))
    # Each term is positive in this form, so the rounding of a server's figures cannot cancel them.
    return max(0.0, float((ours * np.log(ours / theirs) - ours + theirs).sum()))


def largest_drift(first: Transcript, second: Transcript) -> float | None:
    return max((max(drifts(one, other)) for _, one, other in shared_steps(first, second)), default=None)
