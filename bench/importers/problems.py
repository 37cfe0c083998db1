"""Users' questions with their answers: any table of the two, and GSM8K, BBH, SVAMP, MMLU or ARC as published."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from bench.importers.tables import Row, column_of, read_rows
from bench.spec.errors import InputError, at
from bench.suites.lookahead.problems import BOXED, Problem, plain_number, plain_text, without_markup

_QUESTION = ("question", "input", "problem", "prompt")
_ANSWER = ("answer", "target", "final_answer", "answerkey", "answer_key", "expected", "label")
_LETTERS = string.ascii_uppercase
_OPPOSITES = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
MAX_LABELS = 8  # answers that are so few, and each repeated, are a closed set
MAX_ANSWER = 200

_OPTION = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]+(.+)$", re.MULTILINE)
# What spreadsheets leave for a missing number, and their ways to write a negative one.
_NO_VALUE = re.compile(r"nan|-?inf|n/a|#[a-z/0]+[!?]?|\([\d.]+\)|[\d.,]+-", re.IGNORECASE)
_ASCII_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}
_UNITS = re.compile(r"^[$€£]\s*|\s*[$€£%]$")
_POINT = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+|(?=\.))(\.\d+)?([eE][-+]?\d{1,2}|/\d+)?", re.ASCII)
_COMMA = re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d+)(,\d+)?", re.ASCII)


def read_problems(path: Path) -> list[dict[str, Any]]:
    with at(str(path)):
        rows = read_rows(path, _QUESTION)
        column = column_of(rows, _ANSWER)
        answers = _with_decimal_points(rows, _without_units([_answer(row, column) for row in rows]))
        options = [_options(row) for row in rows]
        are_indices = _are_indices([each for each in zip(rows, answers, options, strict=True) if each[2]])
        problems = []
        for row, answer, own in zip(rows, answers, options, strict=True):
            with at(row.place):
                problem = _problem(row, answer, own, are_indices)
            problems.append(replace(problem, category=row.label("category", "subject", "type")))
        if all(each.kind == "text" and len(each.answer) == 1 for each in problems):
            raise InputError("every answer is a letter, but there are no options. Give them as columns A, B and so on.")
        return [asdict(problem) for problem in _with_closed_set(_distinct(rows, problems))]


def _answer(row: Row, column: str) -> str:
    """After #### or in \\boxed{}, if it comes with its working."""
    text = without_markup(row.text(column).rpartition("####")[2]).translate(_ASCII_DIGITS)
    if not (text := next(reversed(BOXED.findall(text)), text).strip()):
        raise InputError(f"{row.place} has no {column}. Fill it in, or remove the row.")
    if _NO_VALUE.fullmatch(text):
        raise InputError(
            f"{row.place} has {text!r} for its {column}. Write a plain number such as -6, or remove the row."
        )
    if len(text) > MAX_ANSWER or "\n" in text:
        raise InputError(f"{row.place} has working in its {column}. Give the answer alone, or put it after ####.")
    return text


def _without_units(answers: list[str]) -> list[str]:
    """Among numbers, "18 apples" is 18. Elsewhere it may be a title, or an option."""
    if 2 * sum(bool(_POINT.fullmatch(each)) for each in answers) <= len(answers):
        return answers
    return [re.sub(r"^([-+$\d.,]*\d) (?!hundred|thousand|[mb]illion)[A-Za-z ]+\.?$", r"\1", each) for each in answers]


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


def _with_decimal_points(rows: Sequence[Row], answers: list[str]) -> list[str]:
    """1,200 is twelve hundred, unless another answer, such as 2,5, shows that commas are decimal in this file."""
    bare = [re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", _UNITS.sub("", answer)) for answer in answers]  # noqa: RUF001
    forms = [(bool(_POINT.fullmatch(each)), bool(_COMMA.fullmatch(each))) for each in bare]
    if (False, True) not in forms:
        return [each if is_point else answer for answer, each, (is_point, _) in zip(answers, bare, forms, strict=True)]
    # Without a comma or a point it reads the same either way, and 1.200 follows the others. 1,200 could be either.
    if others := [i for i, form in enumerate(forms) if form == (True, False) or (all(form) and "," in bare[i])]:
        comma, point = (f"{rows[i].place} has {answers[i]}" for i in (forms.index((False, True)), others[0]))
        raise InputError(f"{comma}, and {point}. Write all answers with a decimal point, and no other comma.")
    return [
        each.replace(".", "").replace(",", ".") if is_comma else answer
        for answer, each, (_, is_comma) in zip(answers, bare, forms, strict=True)
    ]


def _problem(row: Row, answer: str, options: dict[str, str], are_indices: bool) -> Problem:
    if not (question := row.text(*_QUESTION)):
        raise InputError("it has no question. Fill it in, or remove the row.")
    # SVAMP's bodies often end in the middle of the question's sentence.
    if (body := row.text("body", "context", "passage", "input")) and body != question:
        question = f"{body} {question}" if body[-1] in string.punctuation else f"{body}, {question}"
    if options:
        listed = "\n".join(f"({letter}) {text}" for letter, text in zip(_LETTERS, options.values(), strict=False))
        letter = _letter(answer, options, are_indices)
        return Problem(f"{question}\nOptions:\n{listed}", letter, "letter", tuple(options.values()))
    inline = dict(_OPTION.findall(question))
    if len(inline) > 1 and "".join(inline) == _LETTERS[: len(inline)]:
        return Problem(question, _letter(answer, inline, False), "letter", tuple(inline.values()))
    if _POINT.fullmatch(answer):
        return Problem(question, plain_number(answer))
    for pair in _OPPOSITES:
        if plain_text(answer) in pair:
            return Problem(question, plain_text(answer), "word", pair)
    if letter := "".join(re.findall(r"^\(([A-Z])\)$", answer)):
        raise InputError(f"its answer is ({letter}), but it has no options. Put each on a line of its own, as (A) ….")
    return Problem(question, plain_text(answer), "text")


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
    if are_indices:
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
        if problems[earlier := first.setdefault(problem.question, index)].answer != problem.answer:
            raise InputError(
                f"{rows[index].place} repeats the question of {rows[earlier].place} with another answer. Remove one."
            )
    return [problems[index] for index in first.values()]


def _with_closed_set(problems: list[Problem]) -> list[Problem]:
    labels = Counter(problem.answer for problem in problems if problem.kind == "text")
    if not 2 <= len(labels) <= MAX_LABELS or min(labels.values()) < 2:
        return problems
    return [
        replace(each, kind="word", choices=tuple(sorted(labels))) if each.kind == "text" else each for each in problems
    ]
