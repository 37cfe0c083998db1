"""Finds the tokens of a reply: the deployment's own where it gives them, or else by following the reference.

One text can be split in several ways, and the tokenizer's way need not be the model's. Splitting again without care
would charge a faithful deployment many nats for a token that it never chose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bench.engines.servers.generation import Output
from bench.spec.transcripts import END, Step, Token
from bench.suites.fidelity.reference import MARKUP, Reading, Reference
from bench.suites.fidelity.tally import MAX_MARGIN, margin_of

BROKEN = "\ufffd"  # stands for bytes that are no whole character
MOST_UNSHOWN = 6  # tokens with which a reply may begin, and which its text lacks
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
    """Between reasoning and the answer, and after broken bytes, the text does not tell what was written."""
    text, broken, rest = (output.reasoning or output.text).partition(BROKEN)
    reading = reference.read(prompt, reference.split(text))
    if margin_of(reading.steps[0]) and text:
        reading, text = _with_opening(reference, reading, text)
    reading = _best_split(reference, reading, text)
    last = reading.steps[-1]
    wanted = reference.piece([last.top[0].id or 0])
    if broken:
        # A reply may be cut off inside a character. Elsewhere, broken bytes are wrong unless the reference wants some.
        is_wrong = bool(rest.strip(BROKEN)) and BROKEN not in wanted
        ending = [replace(last, chosen=Token(BROKEN, (last.top[0].logprob or 0.0) - MAX_MARGIN))] if is_wrong else []
    else:  # a server may strip the blank space at the end
        ending = [last] if output.has_ended and not output.reasoning and not (text and wanted.isspace()) else []
    return Followed(reading, [*reading.steps[:-1], *ending], is_inferred=True)


def _with_opening(reference: Reference, reading: Reading, text: str) -> tuple[Reading, str]:
    """Servers strip blank space and tags such as <think> from the start. The reference says which there were."""
    prompt, best, whole = reading.prompt, reading.steps[0].top[0], text
    for _ in range(MOST_UNSHOWN):
        piece = reference.piece([best.id or 0])
        if reference.is_end(best) or text.startswith(piece):
            break
        if not piece.isspace() and not MARKUP.fullmatch(piece):
            whole = piece[: len(piece) - len(piece.lstrip())] + text
            break
        prompt = [*prompt, best.id or 0]
        best = reference.read(prompt, []).steps[0].top[0]
    if (prompt, whole) == (reading.prompt, text):
        return reading, text
    opened = reference.read(prompt, reference.split(whole))
    return (opened, whole) if _total(opened) < _total(reading) else (reading, text)


def _best_split(reference: Reference, reading: Reading, text: str) -> Reading:
    """Wherever the reference prefers a token that also fits the text, takes that one if the whole reply gains.

    No token is left out, so a text that the reference would not write has a margin however it is split.
    """
    index = 0
    while index < len(reading.tokens):
        step, before = reading.steps[index], reading.tokens[:index]
        better = [each for each in step.top[:ALTERNATIVES] if (each.logprob or 0.0) > (step.chosen.logprob or 0.0)]
        done = reference.piece(before) if better else ""
        for each in better:
            if each.text and text.startswith(done + each.text):
                rest = reference.split(text[len(done) + len(each.text) :])
                other = reference.read(reading.prompt, [*before, each.id or 0, *rest])
                reading = min(reading, other, key=_total)
        index += 1
    return reading


def _total(reading: Reading) -> float:
    return sum(map(margin_of, reading.steps[:-1]))
