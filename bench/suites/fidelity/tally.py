"""What one reply adds to the figures, from the reference's steps through it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

from bench.spec.transcripts import Step
from bench.suites.divergence import kl_of_tops

MAX_MARGIN = 10.0  # nats, so that one token cannot outweigh a whole run
NOISE_FACTOR = 2  # a deployment's rounding may be this many times that which was measured
# Nats. bfloat16 spaces logits of 16 to 32 an eighth of a nat apart, and moves SmolLM2-135M's gaps by 0.09.
BFLOAT16_NOISE = 0.1
PENALTY_WINDOW = 64  # tokens of the prompt. llama.cpp's penalties look back this far, and others' further.


@dataclass(frozen=True)
class Tally:
    """Sums over one reply. Each is stored as a sample."""

    tokens: float = 0
    agreed: float = 0
    margin: float = 0
    kl_tokens: float = 0  # at which the deployment gave candidates
    kl: float = 0
    rounding: float = 0  # the margin that rounding is expected to give, and its variance
    rounding_variance: float = 0
    repeats_lost: float = 0  # the reference wanted a token that had occurred before, and got a new one
    repeats_won: float = 0  # the reverse
    not_greedy: float = 0  # tokens that were not the deployment's own first choice
    inferred: float = 0  # 1 if its tokens were found from its text
    prompt_counted: float = 0  # 1 if the deployment told the length of its prompt
    prompt_excess: float = 0  # tokens, over the reference's prompt
    prompt_is_exact: float = 0  # 1 if that length is of the very ids that it read, and not a count for billing


def margin_of(step: Step) -> float:
    """The nats by which the reference prefers its first choice to the token that was served."""
    assert step.chosen.logprob is not None
    return min(MAX_MARGIN, max(0.0, (step.top[0].logprob or 0.0) - step.chosen.logprob))


def gap_noise(pairs: Iterable[tuple[Step, Step]]) -> float:
    """The root mean square of the change in the gap between the top two candidates, from one step to its twin."""
    changes = []
    for step, twin in pairs:
        first, second = (twin.logprob_of(each) for each in step.top[:2])
        if first is not None and second is not None:
            changes.append(first - second - _gap(step))
    return math.sqrt(sum(change**2 for change in changes) / max(1, len(changes)))


def tally_of(prompt: Sequence[int], scored: Sequence[Step], own: Sequence[Step], noise: float) -> Tally:
    """`scored` are the reference's steps, `own` the deployment's if they are known, and `noise` is `gap_noise`."""
    margins = [margin_of(step) for step in scored]
    # Noise of that size overturns a gap with this chance, and then costs the gap.
    flips = [(_gap(step), NormalDist().cdf(-_gap(step) / max(NOISE_FACTOR * noise, 1e-9))) for step in scored]
    known = [(step, theirs) for step, theirs in zip(scored, own, strict=False) if len(theirs.top) > 1]
    seen, repeats = set[int | None](prompt[-PENALTY_WINDOW:]), list[int]()
    for step, margin in zip(scored, margins, strict=True):
        repeats += [(step.top[0].id in seen) - (step.chosen.id in seen)] if margin else []
        seen.add(step.chosen.id)
    return Tally(
        tokens=len(scored),
        agreed=margins.count(0),
        margin=sum(margins),
        kl_tokens=len(known),
        kl=sum(_kl(*pair) for pair in known),
        rounding=sum(gap * chance for gap, chance in flips),
        rounding_variance=sum(gap**2 * chance * (1 - chance) for gap, chance in flips),
        repeats_lost=repeats.count(1),
        repeats_won=repeats.count(-1),
        not_greedy=sum(each.chosen.logprob is not None and margin_of(each) > 1e-4 for _, each in known),
    )


def _gap(step: Step) -> float:
    return (step.top[0].logprob or 0.0) - (step.top[1].logprob or 0.0) if len(step.top) > 1 else MAX_MARGIN


def _kl(reference: Step, own: Step) -> float:
    """Without ids, candidates are matched by their text, which end tokens and parts of characters do not have."""
    clear = tuple(each for each in own.top if each.id is not None or (each.text and "\ufffd" not in each.text))
    served = own.chosen._replace(id=reference.chosen.id)
    listed = tuple(each for each in reference.top if each.id != served.id)
    return kl_of_tops(replace(reference, top=(reference.chosen, *listed)), Step(served, (served, *clear)))
