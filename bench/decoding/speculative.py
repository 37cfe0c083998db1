"""Greedy speculative decoding: a small model drafts, and the target checks the draft in one call."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from bench.engines.model import Model
from bench.engines.reader import Reader
from bench.spec.errors import RunError

CONFIDENCE_TOKENS = 10  # the drafter's confidence is its top probability among this many tokens
MAX_EXTRA_TOKENS = 128  # sizes of one family differ by a few added tokens; llama.cpp allows as many


@dataclass(frozen=True)
class Drafting:
    n_draft: int
    n_min: int
    p_min: float


@dataclass(frozen=True)
class Round:
    """One call of the target."""

    tokens: list[int]
    drafted: int = 0
    accepted: int = 0


def require_same_tokenizer(target: Model, draft: Model) -> None:
    ours, theirs = (set(model.tokenizer.get_vocab().items()) for model in (target, draft))
    if not (ours <= theirs or theirs <= ours) or abs(len(ours) - len(theirs)) > MAX_EXTRA_TOKENS:
        raise RunError(
            f"{draft.name} cannot draft for {target.name}: their tokenizers differ. "
            "Set draft to a smaller model of the same family."
        )


def speculate(target: Model, draft: Model, prompt: Sequence[int], drafting: Drafting, limit: int) -> Iterator[Round]:
    """Up to `limit` tokens, or to an end token. The first round reads the prompt, and has no draft."""
    checker, drafter = target.reader(rewindable=True), draft.reader(rewindable=True)
    tokens = [*prompt, int(checker.read(prompt).argmax())]
    yield Round(tokens[-1:])
    can_draft = max(prompt) < draft.rows
    while tokens[-1] not in target.end_tokens and (room := len(prompt) + limit - len(tokens)) > 0:
        can_draft = can_draft and tokens[-1] < draft.rows  # the target's rows may be padded further
        most = min(drafting.n_draft, room - 1) if can_draft else 0
        guesses = _draft(drafter, tokens, most, drafting.p_min, target.rows, target.end_tokens)
        if len(guesses) + 1 < drafting.n_min:
            guesses = []
        outcome = _verify(checker, tokens[-1], guesses, target.end_tokens)
        tokens += outcome.tokens
        # Neither cache may keep a rejected guess; the newest token is read in the next round.
        checker.rewind(len(tokens) - 1)
        drafter.rewind(len(tokens) - 1)
        yield outcome


def _draft(
    reader: Reader, tokens: list[int], most: int, p_min: float, rows: int, end_tokens: Collection[int]
) -> list[int]:
    guesses: list[int] = []
    unread = tokens[reader.length :]
    while len(guesses) < most:
        logits = reader.read(unread)[:rows]
        top = logits.topk(min(CONFIDENCE_TOKENS, len(logits)))
        if float(top.values.softmax(-1)[0]) < p_min:
            break
        unread = [int(logits.argmax())]  # topk breaks ties in no fixed order
        guesses += unread
        if guesses[-1] in end_tokens:
            break
    return guesses


def _verify(reader: Reader, last: int, guesses: list[int], end_tokens: Collection[int]) -> Round:
    """Guesses stand while the target would have chosen them. Its own next choice comes free."""
    choices: list[int] = reader.read_each([last, *guesses]).argmax(-1).tolist()
    accepted = next((i for i, guess in enumerate(guesses) if guess != choices[i]), len(guesses))
    ended = accepted > 0 and guesses[accepted - 1] in end_tokens
    return Round(choices[: accepted if ended else accepted + 1], len(guesses), accepted)
