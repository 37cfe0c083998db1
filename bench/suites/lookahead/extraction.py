"""Finds the sentence of an output that gives its answer. An output that gives none, or hedges between two, has none.

It never looks at the right answer. In order, it takes: the last answer that is marked as one; the last conclusion; an
opening sentence that answers the question; and, unless the output was cut off, the last sentence that states anything.
"""

import re
import string
from collections.abc import Iterator
from itertools import chain

from bench.suites.lookahead.problems import BOXED, Problem, plain_text, without_markup
from bench.suites.lookahead.statements import HEDGE, answers_directly, marked_value, stated_value

_THOUGHT = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis")
_THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>|assistantfinal")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:St|Mr|Dr)\.)[\"”]?\s+|\n+")
_NUMBERING = re.compile(r"^[ \t#>]*(?:(?:Step|Statement) \d+[:.]?|\d+[.)](?=[ \t]+\S)|[-•](?= ))", re.MULTILINE)
_TAGGED = re.compile(r"<answer>\s*(.{0,500}?)\s*</answer>|^####[ \t]*(\S*[^\s.:])[ \t]*$", re.DOTALL | re.MULTILINE)
_MARK = re.compile(
    r"(?<![\"“])\b(?:answer|(?:correct|right) (?:option|choice))(?: to (?:the|this|your) \w+| here)?"
    r"(?: is| (?:would|will|must|should) be)\b[:,]?|(?:^(?:the |my )?|\b(?:final|correct) )answer ?[:=]",
    re.IGNORECASE,
)
MAX_SENTENCE = 1000  # characters; of a longer one, which is a model in a loop, only the start is read
_CONCLUDES = re.compile(r"(?:so|therefore|thus|hence|in total|in conclusion)\b|.*\bconclude that\b", re.IGNORECASE)
_SUPPOSES = re.compile(r"(?:but |however, )?if\b.*\b(?:had|were|instead)\b.*\bwould\b", re.IGNORECASE)
_ASIDE = re.compile(r"(?:note|for example|let me know|i hope|to (?:check|verify))\b", re.IGNORECASE)
_OPTION_LINE = re.compile(r"^\W*\(?[A-Z][).] .*$\n?", re.MULTILINE)


def extract(problem: Problem, output: str, *, is_cut_off: bool = False) -> str | None:
    text = _spoken(output, is_cut_off)
    found = next(filter(None, chain(_marked(problem, text), _unmarked(problem, text, is_cut_off))), None)
    return None if found == HEDGE else found


def _spoken(output: str, is_cut_off: bool) -> str:
    """Without thoughts, markup, and a last word that may be a part of one."""
    is_mid_word = is_cut_off and (output[-1:].isalnum() or output.endswith(","))
    whole = output.rstrip(string.ascii_letters + string.digits + ",.") if is_mid_word else output
    text = _THOUGHT.split(_THOUGHT_END.split(whole)[-1])[0]
    return _TAGGED.sub(lambda found: f"\nAnswer: {found[1] or found[2]}\n", without_markup(text.lstrip()))


def _marked(problem: Problem, text: str) -> Iterator[str | None]:
    """Last first."""
    sentences = [each for each in _sentences(text) if not each.endswith("?")]
    for index, sentence in reversed(list(enumerate(sentences))):
        yield from (marked_value(problem, boxed.strip()) for boxed in reversed(BOXED.findall(sentence)))
        for mark in reversed([] if _SUPPOSES.match(sentence) else list(_MARK.finditer(sentence))):
            yield marked_value(problem, sentence[mark.end() :].strip() or "".join(sentences[index + 1 : index + 2]))


def _unmarked(problem: Problem, text: str, is_cut_off: bool) -> Iterator[str | None]:
    if problem.kind == "letter" and len(set(_OPTION_LINE.findall(text))) >= len(problem.choices):
        text = _OPTION_LINE.sub("", text)  # a list of the options chooses none
    asked = {plain_text(each) for each in _sentences(problem.question)} if problem.kind != "text" else set()
    # A choice may be a line of the question.
    asked -= {plain_text(each) for each in (*problem.choices, *_OPTION_LINE.findall(problem.question))}
    sentences = [s for s in _sentences(text) if not (s.endswith("?") or _SUPPOSES.match(s) or _ASIDE.match(s))]
    said = [each for each in sentences if plain_text(each) not in asked]
    last_sum = max((index for index, each in enumerate(said) if re.search(r"= *\$?-?\d", each)), default=-1)
    if is_cut_off and said and not text.rstrip(" ").endswith((".", "!", "\n")):
        said = said[:-1] or said * answers_directly(problem, said[0])
    values = [stated_value(problem, each) for each in said]
    stated = [index for index, value in enumerate(values) if value]
    yield from (values[index] for index in reversed(stated) if index >= last_sum and _CONCLUDES.match(said[index]))
    direct = [index for index in stated if answers_directly(problem, said[index])]
    # A number or a holder may change in the sentences that follow. Other kinds are only discussed there.
    direct = direct if problem.kind == "number" or problem.asked else direct[:1]
    if direct[:1] == [0] and last_sum <= direct[-1] and not (is_cut_off and direct[1:]):
        yield values[direct[-1]]
    if stated and not is_cut_off and (problem.kind == "number" or stated[-1] >= len(said) - 3):
        yield values[stated[-1]]


def _sentences(text: str) -> list[str]:
    pieces = _SENTENCE_END.split(_NUMBERING.sub("", text))
    return [each.strip()[:MAX_SENTENCE] for each in pieces if re.search(r"\w", each)]
