"""Finds the tokens of a reply: the deployment's own where it gives them, or else by following the reference.

One text can be split in several ways, and the tokenizer's way need not be the model's. Splitting again without care
would charge a faithful deployment many nats for a token that it never chose.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from bench.engines.servers.generation import Output
from bench.spec.transcripts import END, Step, Token
from bench.suites.fidelity.reference import MARKUP, Reading, Reference
from bench.suites.fidelity.tally import margin_of

BROKEN = "\ufffd"  # stands for bytes that are no whole character
MOST_UNSHOWN = 6  # tokens of a reply that its text may lack
ALTERNATIVES = 10  # of the reference's candidates, that are tried in place of a token
REACH = 3  # tokens over which a wrong split shows


@dataclass(frozen=True)
class Followed:
    reading: Reading
    scored: list[Step]  # the reference's steps that count, each with the token that was served
    is_inferred: bool  # its tokens are not the deployment's own
    own: list[Step] = field(default_factory=list)  # the deployment's steps beside those, if they are known


def follow(reference: Reference, prompt: list[int], output: Output) -> Followed:
    if output.ids and _spell(reference, output.ids, output):
        reading = reference.read(prompt, output.ids)
        own = output.steps[: len(output.ids)] if len(output.steps) - len(output.ids) in (0, 1) else []
        return Followed(reading, reading.steps[:-1], False, own)
    steps = output.steps[:-1] if output.steps and output.steps[-1].chosen.text == END else output.steps
    if tokens := _by_their_texts(reference, steps, output.text):
        reading = reference.read(prompt, tokens)
        return Followed(reading, reading.steps[: len(tokens) + output.has_ended], False, output.steps)
    return _from_text(reference, prompt, output)


def _spell(reference: Reference, ids: Sequence[int], output: Output) -> bool:
    """Whether each word of the text is in the ids. Users get the text, which a faulty detokenizer can spoil.

    The ids may hold more, such as the tags around reasoning.
    """
    whole = reference.decode(ids)
    spelt = " ".join((whole, MARKUP.sub("", whole).replace(BROKEN, "")))
    text = " ".join((output.reasoning, output.text.removeprefix(output.reasoning)))
    return all(word in spelt for word in re.findall(r"\w+", text))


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
        self._piece = cache(lambda *tokens: reference.piece(tokens))
        self._unshown: set[int] = set()  # special tokens, which servers leave out of the text

    def best(self) -> Reading:
        """Always taking the reference's choice finds a faithful reply, but may take " the" for " therefore"."""
        usual: Reading = self._read(*self._reference.split(self._text))
        eager = self._eager(usual)
        if self._is_whole(eager) and not _total(eager):
            return eager
        return min([usual, *filter(self._is_whole, (self._careful(usual), eager))], key=_total)

    def _eager(self, reading: Reading) -> Reading:
        """Takes the likeliest token that fits, at each step in turn."""
        for index in self._places():
            reading = next(self._others(reading, index, reach=1), reading)
        return reading

    def _careful(self, reading: Reading) -> Reading:
        """Takes another token only if the whole reply gains. That may be a less likely one, which saves the next."""
        for index in self._places():
            reading = min([reading, *self._others(reading, index, REACH)], key=_total)
        return reading

    def _places(self) -> range:
        return range(len(self._text.encode(errors="replace")) + MOST_UNSHOWN)

    def _others(self, reading: Reading, index: int, reach: int) -> Iterator[Reading]:
        """The splits with another token there, which fits and costs less than the next `reach` tokens do now."""
        if index > len(reading.tokens) or (index == len(reading.tokens) and self._is_whole(reading)):
            return
        step, cost = reading.steps[index], sum(map(margin_of, reading.steps[index : index + reach]))
        for each in step.top[:ALTERNATIVES]:
            is_worth_trying = each.id != step.chosen.id and margin_of(replace(step, chosen=each)) < cost
            if is_worth_trying and (tokens := self._with(reading.tokens[:index], each)):
                yield self._read(*tokens)

    def _with(self, before: list[int], token: Token) -> list[int] | None:
        """A split that goes on with this token, if that fits."""
        assert token.id is not None
        if self._reference.is_end(token):
            return None
        if MARKUP.fullmatch(token.text) and token.text not in self._text:
            self._unshown.add(token.id)
        elif (
            BROKEN not in token.text
            and (start := self._spelt(before))
            and not self._text.startswith(start + token.text)
        ):
            return None  # which saves asking a server to spell it
        done = self._spelt(tokens := [*before, token.id])
        if not self._text.startswith(done):
            whole = done.rstrip(BROKEN)  # it may have begun a character, which later tokens finish
            if whole == done or not self._text.startswith(whole) or self._text[len(whole) : len(whole) + 1].isascii():
                return None
            done = self._text[: len(whole) + 1]
        return [*tokens, *self._reference.split(self._text[len(done) :])]

    def _spelt(self, tokens: Sequence[int]) -> str:
        """A text that does not begin with blank space may have been stripped of it."""
        text = self._piece(*(each for each in tokens if each not in self._unshown))
        return text if self._text[:1].isspace() else text.lstrip()

    def _is_whole(self, reading: Reading) -> bool:
        return self._spelt(reading.tokens) == self._text


def _total(reading: Reading) -> float:
    return sum(map(margin_of, reading.steps[:-1]))
