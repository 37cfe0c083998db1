"""Finds the sentence of an output that gives its answer. An output that gives none, or hedges between two, has none.

It never looks at the right answer. In order, it takes: the last answer that is marked as one; the last conclusion; an
opening sentence that answers the question; and, unless the output was cut off, the last sentence that states anything.
"""

import re
import string
from collections.abc import Iterator

from bench.suites.lookahead.problems import Problem, plain_text
from bench.suites.lookahead.statements import HEDGE, answers_directly, marked_value, stated_value

_THOUGHT = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis")
_THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>|assistantfinal")
_NEXT_PROBLEM = re.compile(r"\n(?:Question|Q|Problem):")  # a base model goes on to ask its own
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)[\"”]?\s+|\n+")
_NUMBERING = re.compile(r"^[ \t#>]*(?:(?:Step|Statement) \d+[:.]?|\d+[.)](?=[ \t]+\S)|[-•](?= ))", re.MULTILINE)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|<answer>(.*?)</answer>|####[ \t]*(\S+)[ \t]*$", re.S | re.M)
_MARK = re.compile(
    r"(?<![\"“])\b(?:answer|(?:correct|right) (?:option|choice))(?: to (?:the|this|your) \w+| here)?"
    r"(?:(?: is| (?:would|will|must|should) be)\b[:,]?| ?[:=])",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"(?:so|therefore|thus|hence|in total|in conclusion)\b|.*\bconclude that\b", re.IGNORECASE)
_ASIDE = re.compile(
    r"(?:(?:but |however, )?if\b.*\b(?:had|were|instead)\b.*\bwould|note|for example|let me know|i hope)\b",
    re.IGNORECASE,
)
_OPTION_LINE = re.compile(r"^\W*\(?[A-Z][).] .*$\n?", re.MULTILINE)


def extract(problem: Problem, output: str, *, is_cut_off: bool = False) -> str | None:
    text = _spoken(output, is_cut_off)
    if problem.kind == "letter":  # a list of the options chooses none
        listed = _OPTION_LINE.findall(text)
        text = _OPTION_LINE.sub("", text) if len({line.strip() for line in listed}) >= len(problem.choices) else text
    found = next(filter(None, _candidates(problem, text, is_cut_off)), None)
    return None if found == HEDGE else found


def _spoken(output: str, is_cut_off: bool) -> str:
    """Without thoughts, markup, and a last word that may be a part of one."""
    is_mid_word = is_cut_off and (output[-1:].isalnum() or output.endswith(","))
    whole = output.rstrip(string.ascii_letters + string.digits + ",.") if is_mid_word else output
    text = _THOUGHT.split(_THOUGHT_END.split(whole)[-1])[0]
    text = _NEXT_PROBLEM.split(text.strip())[0].replace("\u2212", "-").replace("{,}", ",")
    text = re.sub(
        r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", re.sub(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}", r"\1", text)
    )
    return re.sub(r"\*\*|__|`|\\[()\[\]!,]|\\(?=[$%])|(?<!\S)\*(?=\S)|(?<=[^\s\d)])\*", "", text)


def _candidates(problem: Problem, text: str, is_cut_off: bool) -> Iterator[str | None]:
    for groups in reversed(_BOXED.findall(text)):
        yield marked_value(problem, "".join(groups).strip())
    asked = {plain_text(each) for each in _sentences(problem.question)} if problem.kind != "text" else set()
    sentences = [each for each in _sentences(text) if not each.endswith("?") and not _ASIDE.match(each)]
    for index in reversed(range(len(sentences))):
        for mark in reversed(list(_MARK.finditer(sentences[index]))):
            rest = sentences[index][mark.end() :].strip()
            yield marked_value(problem, rest or "".join(sentences[index + 1 : index + 2]))
    if problem.choices:  # a choice may be a line of the question
        asked -= {plain_text(each) for each in problem.choices}
        asked -= {plain_text(line) for line in _OPTION_LINE.findall(problem.question)}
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
    return [each for each in map(str.strip, _SENTENCE_END.split(_NUMBERING.sub("", text))) if re.search(r"\w", each)]
