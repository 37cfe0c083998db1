"""The check `faithful`: whether the margins are more than rounding, and what may be the cause."""

import math
from collections.abc import Collection, Mapping
from statistics import median

from bench.measure.intervals import sign_test
from bench.spec.display import count, number
from bench.suites.fidelity.tally import Tally

FAITHFUL = "faithful"
DEVIATIONS = 3  # standard deviations, by which the margins may exceed what rounding is expected to give
MIN_REPLIES = 4  # for one to be set aside
MOST_UNREAD = 0.1  # of the replies
PENALTY_RATIO = 4
P_PENALTY = 0.001
_OTHER_CAUSES = "Look at its weights and their quantisation, the precision of its KV cache, and its RoPE settings."


def allowed(replies: Collection[Tally]) -> float:
    """The most that their margins add up to by rounding."""
    variance = sum(each.rounding_variance for each in replies)
    return sum(each.rounding for each in replies) + DEVIATIONS * math.sqrt(variance)


def verdict(replies: Mapping[str, Tally]) -> tuple[bool, str]:
    """Whether the deployment is faithful, and why in words."""
    every = list(replies.values())
    unread = sum(not each.tokens for each in every)
    if unread == len(every) or unread > max(1, MOST_UNREAD * len(every)):
        return False, (
            f"Not shown to be faithful: {unread} of {count(len(every), 'reply', 'replies')} had no text to score. "
            "A model that hides its reasoning cannot be scored."
        )
    tokens = sum(each.tokens for each in every)
    margin, limit = sum(each.margin for each in every) / tokens, allowed(every) / tokens
    figures = f"the mean margin is {number(margin)} nats, and rounding allows {number(limit)}"
    template, odd = other_template(every), _odd_reply(replies) if margin > limit else None
    if margin > limit and odd is None:
        causes = " ".join(filter(None, (template, _sampling(every)))) or _OTHER_CAUSES
        return False, f"Not faithful to the reference: {figures}. {causes}"
    if template and all(each.prompt_is_exact for each in every):
        return False, f"Not faithful to the reference. {template}"
    if odd is not None:
        return True, (
            f"Faithful to the reference but for one reply, to {odd}, whose tokens are in doubt. With it, {figures}."
        )
    return True, f"Faithful to the reference: {figures}."


def other_template(replies: Collection[Tally]) -> str:
    """A sentence, if most prompts have another length than in the reference."""
    counted = [each.prompt_excess for each in replies if each.prompt_counted]
    if 2 * len(other := [excess for excess in counted if excess]) <= len(counted):
        return ""
    usual = median(other)
    return (
        f"It seems to use another chat template: {len(other)} of {len(counted)} prompts have another length than in "
        f"the reference, typically {count(round(abs(usual)), 'token')} {'more' if usual > 0 else 'fewer'}."
    )


def _odd_reply(replies: Mapping[str, Tally]) -> str | None:
    """The one reply without which the others pass, if its tokens or its prompt's may not be what the model saw."""
    doubtful = [case for case, each in replies.items() if each.inferred or each.prompt_excess]
    if not doubtful or sum(bool(each.tokens) for each in replies.values()) < MIN_REPLIES:
        return None
    worst = max(doubtful, key=lambda case: replies[case].margin - replies[case].rounding)
    others = [each for case, each in replies.items() if case != worst]
    return worst if sum(each.margin for each in others) <= allowed(others) else None


def _sampling(replies: Collection[Tally]) -> str:
    """A sentence, if its sampling explains the margins. Noise makes a repeated token lose as often as win."""
    lost, won = round(sum(each.repeats_lost for each in replies)), round(sum(each.repeats_won for each in replies))
    not_greedy = round(sum(each.not_greedy for each in replies))
    if lost > PENALTY_RATIO * won and sign_test(lost, won) <= P_PENALTY:
        return (
            f"It seems to apply a repetition penalty: a repeated token lost to a new one {count(lost, 'time')}, "
            f"and won {count(won, 'time')}."
        )
    if not_greedy > sum(each.tokens - each.agreed for each in replies) / 2:
        return f"It seems to sample, or to bias its logits: {not_greedy} of its tokens were not its own first choice."
    return ""
