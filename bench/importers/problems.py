"""Users' questions with their answers: any table of the two, and GSM8K, MATH, BBH, SVAMP, MMLU or ARC as published."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from bench.importers.answers import Answer, free_problem, read_answers
from bench.importers.tables import Row, column_of, read_rows
from bench.spec.errors import InputError, at
from bench.suites.problems.problem import Problem, plain_text, without_markup

QUESTION = ("question", "input", "problem", "prompt", "instruction")
BEFORE_THE_QUESTION = ("system", "instruction", "prompt", "problem", "body", "context", "passage", "input")
ANSWER = (
    *("answer", "target", "final_answer", "answerkey", "answer_key", "expected", "label"),
    *("answers", "ground_truth", "solution", "output"),
)
CATEGORY = ("category", "subject", "type")
_LETTERS = string.ascii_uppercase
MAX_LABELS = 8  # answers that are so few, and each repeated, are a closed set

_OPTION = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]+(.+)$", re.MULTILINE)
_OPTION_IN_A_LINE = re.compile(r"(?<![\w(])\(?([A-Z])\) +(.+?)(?:,? or|[,;.?])?\s*(?=\s\(?[A-Z]\) |$)", re.MULTILINE)
_SUMMARY = re.compile(r"(grand |sub-?)?totals?|sum|average|mean|summe|gesamt(summe)?|totaal|totale", re.IGNORECASE)


def read_problems(path: Path) -> list[dict[str, Any]]:
    r"""Each row has a question and its answer. GSM8K, MATH, BBH, SVAMP, MMLU and ARC are read as published.

    - If an answer comes with its working, what follows `####` counts, or else the last `\boxed{}`.
    - In a list of answers, each one is right. To require several values, give one text, such as `-2, 1`.
    - Multiple-choice options are `(A) …` in the question, a list `choices`, or columns `A`, `B` and so on. The answer
      is then a letter, an option's text, or an index from 0.
    - Write decimals with a point. An answer such as `2,5` is refused unless the rest of the file shows what it means.
    - Repeated problems, and rows such as `Total`, are skipped.
    """
    with at(str(path)):
        rows = read_rows(path, QUESTION)
        column = column_of(rows, ANSWER)
        if not (rows := [row for row in rows if not _is_summary(row, column)]):
            raise InputError("the file has a total, and no problems.")
        questions = list(map(_question, rows))
        answers, options = read_answers(rows, questions, column), list(map(_options, rows))
        keys = [own[0].text for own in answers]
        are_indices = _are_indices([each for each in zip(rows, keys, options, strict=True) if each[2]])
        problems = []
        for row, question, own_answers, own_options in zip(rows, questions, answers, options, strict=True):
            with at(row.place):
                problem = _problem(question, own_answers, own_options, are_indices)
            problems.append(replace(problem, category=row.label(*CATEGORY)))
        if all(each.kind == "text" and len(each.answer) == 1 for each in problems):
            raise InputError("every answer is a letter, but there are no options. Give them as columns A, B and so on.")
        records = map(asdict, _with_closed_set(_distinct(rows, problems)))
        # The records' hash is part of the series key, so a file without alternatives has no such field.
        return [{name: value for name, value in each.items() if value or name != "alternatives"} for each in records]


def _is_summary(row: Row, column: str) -> bool:
    """A spreadsheet's line such as "Total, 90"."""
    words = [name for name, value in row.cells.items() if re.search(r"[^\W\d]", str(value or ""))]
    is_labelled = len(words) == 1 and _SUMMARY.fullmatch(str(row.cells[words[0]]).strip(" :*"))
    has_no_more = all(name in words or not row.cells.get(name) for name in QUESTION)
    return bool(is_labelled) and words != [column] and has_no_more


def _question(row: Row) -> str:
    """With all that the row gives to be read before it."""
    if not (question := row.whole(*QUESTION)):
        raise InputError(f"{row.place}: it has no question. Fill it in, or remove the row.")
    for name in reversed(BEFORE_THE_QUESTION):
        text = row.text(name)
        is_repeated = text == row.text(*QUESTION) or (name in ("prompt", "problem") and row.text(*QUESTION) in text)
        if not text or is_repeated or (name == "problem" and " " not in text):  # which is then its id
            continue
        if name in ("system", "instruction", "prompt"):
            question = f"{text}\n{question}"
        else:  # SVAMP's bodies often end in the middle of the question's sentence
            question = f"{text} {question}" if text[-1] in string.punctuation else f"{text}, {question}"
    return question


def _are_indices(rows: Sequence[tuple[Row, str, dict[str, str]]]) -> bool:
    """Whether the answers count the options from 0. The whole file decides, since options may be numbers too."""
    if not rows or not all(re.fullmatch("[0-9]{1,2}", key) and int(key) < len(own) for _, key, own in rows):
        return False
    if all(key in own for _, key, own in rows):  # they are labels
        return False
    if not all(key in own.values() for _, key, own in rows):
        return any(key == "0" for _, key, _ in rows)
    if differs := [(row, key) for row, key, own in rows if list(own.values())[int(key)] != key]:
        row, key = differs[0]
        raise InputError(f"{row.place}: its answer {key} may be an option's text, or its index. Give letters.")
    return False


def _problem(question: str, answers: list[Answer], options: dict[str, str], are_indices: bool) -> Problem:
    answer = answers[0].text
    if options:
        listed = "\n".join(f"({letter}) {text}" for letter, text in zip(_LETTERS, options.values(), strict=False))
        question = f"{question}\nOptions:\n{listed}"
    elif not (options := _options_within(question, answer)):
        return free_problem(question, answers)
    if len(letters := {_letter(each.text, options, are_indices) for each in answers}) > 1:
        raise InputError("it has several options for its answer, which may mean any or all of them. Give one.")
    return Problem(question, letters.pop(), "letter", tuple(options.values()))


def _options_within(question: str, answer: str) -> dict[str, str]:
    """On lines of their own, or within one. They are mere statements if the answer is no letter and none of them."""
    is_letter = re.fullmatch(r"\(?[A-Za-z][).]?", answer)
    in_a_line = (
        _OPTION_IN_A_LINE.findall(re.sub(r"\\ |\\q?quad|[$~]", " ", without_markup(question))) if is_letter else []
    )
    for found in (dict(_OPTION.findall(question)), dict(in_a_line)):
        if len(found) > 1 and "".join(found) == _LETTERS[: len(found)]:
            is_named = answer.strip("(). ").upper() in found or plain_text(answer) in map(plain_text, found.values())
            if is_named or answer.strip("().") in list(_LETTERS):
                return found
    return {}


def _options(row: Row) -> dict[str, str]:
    """By their labels, from a list, from ARC's two lists, or from columns A, B, …"""
    given = row.cells.get("choices") or row.cells.get("options")
    labels: Any = _LETTERS
    if isinstance(given, dict):
        labels, given = (given.get("label", labels), given["text"]) if "text" in given else (given, [*given.values()])
    if given is None or given == "":
        texts = (row.text(letter, f"option_{letter}", f"choice_{letter}") for letter in "abcdefghij")
        given = list(takewhile(bool, texts))
        given *= len(given) > 1
    if not isinstance(given, list) or len(given) > len(_LETTERS) or not all(map(_is_scalar, given)):
        raise InputError(f"{row.place}: its choices are no list of up to 26 texts. In CSV, use columns A, B and so on.")
    labels = labels if isinstance(labels, list) and len(labels) == len(given) else _LETTERS
    return {str(label).upper(): str(text).strip() for label, text in zip(labels, given, strict=False)}


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _letter(answer: str, options: dict[str, str], are_indices: bool) -> str:
    """From a label, an index or an option's text."""
    texts = [plain_text(text) for text in options.values()]
    if are_indices and answer.isdecimal() and int(answer) < len(options):
        return _LETTERS[int(answer)]
    if (label := answer.strip("(). ").upper()) in options:
        return _LETTERS[list(options).index(label)]
    if plain_text(answer) in texts:
        return _LETTERS[texts.index(plain_text(answer))]
    hint = " An index counts from 0, and some row must show that." if answer.isdecimal() else ""
    raise InputError(f"its answer {answer!r} is none of its options. Give the option's letter or its text.{hint}")


def _distinct(rows: Sequence[Row], problems: Sequence[Problem]) -> list[Problem]:
    """A repeated problem is no new evidence."""
    first: dict[str, int] = {}
    for index, problem in enumerate(problems):
        if problems[earlier := first.setdefault(problem.question.strip(), index)].answer != problem.answer:
            raise InputError(
                f"{rows[index].place} repeats the question of {rows[earlier].place} with another answer. Remove one."
            )
    return [problems[index] for index in first.values()]


def _with_closed_set(problems: list[Problem]) -> list[Problem]:
    labels = Counter(problem.answer for problem in problems if problem.kind == "text")
    if any(problem.alternatives for problem in problems):
        return problems
    if not 2 <= len(labels) <= MAX_LABELS or min(labels.values()) < 2:
        return problems
    return [
        replace(each, kind="word", choices=tuple(sorted(labels))) if each.kind == "text" else each for each in problems
    ]
