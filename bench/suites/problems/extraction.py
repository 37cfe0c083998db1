"""Finds the sentence of an output that gives its answer. An output that gives none, or hedges between two, has none.

It never looks at the right answer. In order, it takes: the last answer that is marked as one; the last conclusion; an
opening sentence that answers the question; and, unless the output was cut off, the last sentence that states anything.
"""

import re
import string
from collections.abc import Iterator
from itertools import chain

from bench.suites.problems.latex import boxes
from bench.suites.problems.problem import Problem, plain_text, without_markup
from bench.suites.problems.statements import (
    HEDGE,
    WITHIN_A_FORMULA,
    answers_directly,
    digits_mislead,
    marked_value,
    stated_value,
)
from bench.suites.problems.thoughts import without_thoughts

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
_DISPLAY = re.compile(r"\\\[[^\[]{1,500}?\\\]|\$\$[^$]{1,500}\$\$|\\begin\{.matrix\}[^$]{1,500}?\\end")
_OPTION_LINE = re.compile(r"^\W*\(?[A-Z][).] .*$\n?", re.MULTILINE)


def extract(problem: Problem, output: str, *, is_cut_off: bool = False) -> str | None:
    text = _spoken(problem, output, is_cut_off)
    marked = (_value(problem, *each) for each in _marked(problem, text, is_cut_off))
    found = next(filter(None, chain(marked, _unmarked(problem, text, is_cut_off))), None)
    return None if found == HEDGE else found


def has_misleading_digits(problem: Problem, output: str, *, is_cut_off: bool) -> bool:
    """Whether a number is asked for, and the output gives a formula whose digits suggest another."""
    if problem.kind != "number":
        return False
    text = _spoken(problem, output, is_cut_off)
    if last := next(_marked(problem, text, is_cut_off), None):
        marked = last[0][:MAX_SENTENCE]
        return digits_mislead(problem, marked) or bool(re.match(rf"\D*(?:{WITHIN_A_FORMULA})\d", marked))
    return bool(re.search(rf"(?:{WITHIN_A_FORMULA})\d", text)) and not extract(problem, output, is_cut_off=is_cut_off)


def _spoken(problem: Problem, output: str, is_cut_off: bool) -> str:
    """The output without its thoughts, its markup, and a last word that may have been cut off."""
    is_mid_word = is_cut_off and (output[-1:].isalnum() or output.endswith(","))
    whole = output.rstrip(string.ascii_letters + string.digits + ",.") if is_mid_word else output
    text = without_thoughts(whole).lstrip()
    text = _with_whole_formulas(text) if problem.kind == "formula" else without_markup(text)
    return _TAGGED.sub(lambda found: f"\nAnswer: {found[1] or found[2]}\n", text)


def _with_whole_formulas(text: str) -> str:
    """The text without bold type, changed so that no sentence ends at a factorial or inside a displayed formula."""
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])|(?<=!) (?=[-+*/(=\\])", "", text)
    return _DISPLAY.sub(lambda found: " ".join(found[0].split()), text)


def _marked(problem: Problem, text: str, is_cut_off: bool) -> Iterator[tuple[str, bool]]:
    """Each text that is marked as the answer, the last first, and whether it is in a box."""
    sentences = [each for each in _whole_sentences(text) if not each.endswith("?")]
    if problem.kind == "formula" and is_cut_off and sentences and _is_mid_sentence(text) and not boxes(sentences[-1]):
        sentences.pop()  # the start of a formula may be a formula too
    for index, whole in reversed(list(enumerate(sentences))):
        boxed, sentence = [box.content for box in boxes(whole)], whole[:MAX_SENTENCE]
        if problem.kind == "formula" and len(set(boxed)) > 1:  # a box for each root
            boxed = [", ".join(boxed)]
        yield from ((each, True) for each in reversed(boxed))
        for mark in reversed([] if _SUPPOSES.match(sentence) else list(_MARK.finditer(sentence))):
            following = sentence[mark.end() :].strip() or "".join(sentences[index + 1 : index + 2])[:MAX_SENTENCE]
            yield next(((box.content, True) for box in boxes(following)), (following, False))


def _value(problem: Problem, marked: str, is_boxed: bool) -> str | None:
    if is_boxed and problem.kind == "formula":
        return marked
    return marked_value(problem, _without_outer_braces(marked)[:MAX_SENTENCE])


def _without_outer_braces(text: str) -> str:
    inner = text.strip("{} ")
    return text if "{" in inner or "}" in inner else inner


def _is_mid_sentence(text: str) -> bool:
    return not text.rstrip(" ").endswith((".", "!", "\n"))


def _unmarked(problem: Problem, text: str, is_cut_off: bool) -> Iterator[str | None]:
    if problem.kind == "letter" and len(set(_OPTION_LINE.findall(text))) >= len(problem.choices):
        text = _OPTION_LINE.sub("", text)  # a list of the options chooses none
    asked = {plain_text(each) for each in _sentences(problem.question)} if problem.kind != "text" else set()
    # A choice may be a line of the question.
    asked -= {plain_text(each) for each in (*problem.choices, *_OPTION_LINE.findall(problem.question))}
    sentences = [s for s in _sentences(text) if not (s.endswith("?") or _SUPPOSES.match(s) or _ASIDE.match(s))]
    said = [each for each in sentences if plain_text(each) not in asked]
    last_sum = max((index for index, each in enumerate(said) if re.search(r"= *\$?-?\d", each)), default=-1)
    if is_cut_off and said and _is_mid_sentence(text):
        said = said[:-1] or (said if problem.kind != "formula" and answers_directly(problem, said[0]) else [])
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
    return [each[:MAX_SENTENCE] for each in _whole_sentences(text)]


def _whole_sentences(text: str) -> list[str]:
    """Splits the text into sentences, but never inside a box."""
    text = _NUMBERING.sub("", text)
    boxed = {at for box in boxes(text) for at in range(box.start, box.end)}
    pieces = _SENTENCE_END.sub(lambda end: " " if end.start() in boxed else "\n", text).split("\n")
    return [each.strip() for each in pieces if re.search(r"\w", each)]
