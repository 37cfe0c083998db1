"""Finds the tokens of a reply: the deployment's own where it gives them, or else by following the reference.

One text can be split in several ways, and the tokenizer's way need not be the model's. Splitting again without care
would charge a faithful deployment many nats for a token that it never chose.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from bench.engines.servers.generation import Output
from bench.spec.transcripts import END, Step, Token
from bench.suites.fidelity.reference import MARKUP, Reading, Reference
from bench.suites.fidelity.tally import margin_of

BROKEN = "\ufffd"  # stands for bytes that are no whole character
MOST_UNSHOWN = 6  # tokens of a reply that its text may lack
ALTERNATIVES = 3  # of the reference's candidates, that are tried in place of a token


@dataclass(frozen=True)
class Followed:
    reading: Reading
    scored: list[Step]  # the reference's steps that count, each with the token that was served
    is_inferred: bool  # its tokens are not the deployment's own
    own: list[Step] = field(default_factory=list)  # the deployment's steps beside those, if they are known


def follow(reference: Reference, prompt: list[int], output: Output) -> Followed:
    if output.ids:
        reading = reference.read(prompt, output.ids)
        own = output.steps[: len(output.ids)] if len(output.steps) - len(output.ids) in (0, 1) else []
        return Followed(reading, reading.steps[:-1], False, own)
    steps = output.steps[:-1] if output.steps and output.steps[-1].chosen.text == END else output.steps
    if tokens := _by_their_texts(reference, steps, output.text):
        reading = reference.read(prompt, tokens)
        return Followed(reading, reading.steps[: len(tokens) + output.has_ended], False, output.steps)
    return _from_text(reference, prompt, output)


def _by_their_texts(reference: Reference, steps: Sequence[Step], text: str) -> list[int]:
    """Empty unless the server's tokens spell its reply, and each is one token of the reference."""
    pieces = [step.chosen.text for step in steps]
    if MARKUP.sub("", "".join(pieces)).strip() != MARKUP.sub("", text).strip() or BROKEN in text:
        return []
    splits = {piece: reference.split(piece) for piece in pieces}
    return [splits[piece][0] for piece in pieces] if all(len(each) == 1 for each in splits.values()) else []


def _from_text(reference: Reference, prompt: list[int], output: Output) -> Followed:
    """The text does not tell what stood between reasoning and the answer, nor how a cut-off character began."""
    text = re.sub(rf"{BROKEN}{{1,3}}\Z", "", output.reasoning or output.text)
    reading = _Splits(reference, prompt, text).best()
    *steps, last = reading.steps
    may_be_stripped = bool(text) and last.top[0].text.isspace()
    has_ending = output.has_ended and text == output.text and not output.reasoning and not may_be_stripped
    return Followed(reading, [*steps, last] if has_ending else steps, is_inferred=True)


class _Splits:
    """Searches the splits of one text for the least sum of margins.

    Every split spells the whole text, so a text that the reference would not write has a margin however it is split.
    """

    def __init__(self, reference: Reference, prompt: list[int], text: str) -> None:
        self._reference, self._text = reference, text
        self._read = cache(lambda *tokens: reference.read(prompt, tokens))
        self._unshown: set[int] = set()  # special tokens, which servers leave out of the text

    def best(self) -> Reading:
        """Always taking the reference's choice finds a faithful reply, but may take " the" for " therefore"."""
        usual: Reading = self._read(*self._reference.split(self._text))
        eager = self._improved(usual, lambda _, new: new)
        if self._is_whole(eager) and not _total(eager):
            return eager
        careful = self._improved(usual, lambda old, new: min(old, new, key=_total))
        return min([usual, *filter(self._is_whole, (careful, eager))], key=_total)

    def _improved(self, reading: Reading, choose: Callable[[Reading, Reading], Reading]) -> Reading:
        """From the start, offers `choose` each token that the reference prefers, and that fits the text too."""
        for index in range(len(self._text.encode(errors="replace")) + MOST_UNSHOWN):
            if index > len(reading.tokens) or (index == len(reading.tokens) and self._is_whole(reading)):
                break
            step, before = reading.steps[index], reading.tokens[:index]
            better = (each for each in step.top[:ALTERNATIVES] if (each.logprob or 0.0) > (step.chosen.logprob or 0.0))
            if tokens := next(filter(None, (self._with(before, each) for each in better)), None):
                reading = choose(reading, self._read(*tokens))
        return reading

    def _with(self, before: list[int], token: Token) -> list[int] | None:
        """A split that goes on with this token, if that fits."""
        assert token.id is not None
        if self._reference.is_end(token):
            return None
        if MARKUP.fullmatch(token.text) and token.text not in self._text:
            self._unshown.add(token.id)
        elif BROKEN not in token.text and token.text.strip() not in self._text:
            return None
        done = self._spelt(tokens := [*before, token.id])
        if not self._text.startswith(done):
            whole = done.rstrip(BROKEN)  # it may have begun a character, which later tokens finish
            if whole == done or not self._text.startswith(whole) or self._text[len(whole) : len(whole) + 1].isascii():
                return None
            done = self._text[: len(whole) + 1]
        return [*tokens, *self._reference.split(self._text[len(done) :])]

    def _spelt(self, tokens: Sequence[int]) -> str:
        """A text that does not begin with blank space may have been stripped of it."""
        text = self._reference.piece([each for each in tokens if each not in self._unshown])
        return text if self._text[:1].isspace() else text.lstrip()

    def _is_whole(self, reading: Reading) -> bool:
        return self._spelt(reading.tokens) == self._text


def _total(reading: Reading) -> float:
    return sum(map(margin_of, reading.steps[:-1]))
