"""Finding a reply's tokens from its text, with a reference whose preferences are written down."""

import re

import pytest

from bench.engines.servers.generation import Output
from bench.spec.transcripts import END, Step, Token
from bench.suites.fidelity.following import follow
from bench.suites.fidelity.reference import Reading, Reference
from bench.suites.fidelity.tally import margin_of

PIECES = [END, "<think>", "\n\n", "\n", " therefore", " the", "refore", " So", "So", " ", "1", ".", "a", "§"]
UNLIKELY = -9.0


class Scripted(Reference):
    """`script` has the log-probabilities after each token. Its tokenizer never joins two line breaks."""

    name = "scripted"

    def __init__(self, script):
        self._script = script

    def encode(self, text):
        pattern = "|".join(re.escape(piece) for piece in PIECES[1:] if piece != "\n\n")
        return [PIECES.index(piece) for piece in re.findall(pattern, text)]

    def decode(self, tokens):
        return "".join(PIECES[id] for id in tokens)

    def is_end(self, token):
        return token.id == 0

    def read(self, prompt, tokens):
        steps = []
        for last, id in zip([*prompt, *tokens], [*tokens, 0], strict=True):
            known = self._script.get(PIECES[last], {}) | {"§": -8.0}
            top = tuple(Token(piece, logprob, PIECES.index(piece)) for piece, logprob in known.items())
            steps.append(Step(Token(PIECES[id], known.get(PIECES[id], UNLIKELY), id), top))
        return Reading(list(prompt), list(tokens), steps)

    prompt = read_again = None


@pytest.mark.parametrize(
    ("script", "output", "pieces", "margin"),
    [
        ({"a": {"\n\n": -0.1}, "\n\n": {"1": -0.1}}, Output("\n\n1"), ["\n\n", "1"], 0),
        ({"a": {" the": -0.7, " therefore": -0.8}, " the": {".": -0.1}}, Output(" therefore"), [" therefore"], 0.1),
        ({"a": {"\n": -0.7, "\n\n": -0.8}, "\n\n": {"1": -0.1}}, Output("\n\n1"), ["\n\n", "1"], 0.1),
        ({"a": {" So": -0.1}}, Output("So"), [" So"], 0),
        (
            {"a": {"<think>": -0.1}, "<think>": {"\n": -0.1}, "\n": {"So": -0.1}},
            Output("So1", has_ended=True, reasoning="So"),
            ["<think>", "\n", "So"],
            0,
        ),
        ({"a": {"So": -0.1}, "So": {".": -0.1}}, Output("So\ufffd"), ["So"], 0),
        ({"a": {"So": -0.1}, "So": {".": -1.0}}, Output("So", has_ended=True), ["So", END], 8),
        ({"a": {"So": -1.0}}, Output("", has_ended=True), [END], 8),
        ({"a": {END: -1.0}, END: {"1": -0.1}}, Output("1"), ["1"], 8),
    ],
    ids=[
        "other split",
        "longer word",
        "less likely split",
        "stripped",
        "reasoning",
        "cut off",
        "early end",
        "empty",
        "past the end",
    ],
)
def test_a_text_is_charged_only_for_what_no_split_explains(script, output, pieces, margin):
    scored = follow(Scripted(script), [PIECES.index("a")], output).scored
    assert ([step.chosen.text for step in scored], sum(map(margin_of, scored))) == (pieces, pytest.approx(margin))


def test_a_servers_own_tokens_are_not_split_again():
    script, ids = {"a": {"\n\n": -0.5, "\n": -1.5}, "\n": {"\n": -0.1}}, [PIECES.index("\n")] * 2
    followed = follow(Scripted(script), [PIECES.index("a")], Output("\n\n", ids=ids))
    assert (followed.is_inferred, [margin_of(step) for step in followed.scored]) == (False, [1, 0])
