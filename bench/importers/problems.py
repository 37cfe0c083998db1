"""Users' questions with their answers: any table of the two, and GSM8K, BBH, SVAMP, MMLU or ARC as published."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bench.importers.tables import Row, column_of, read_rows
from bench.spec.errors import InputError, at
from bench.suites.lookahead.problems import Problem, plain_number, plain_text

_QUESTION = ("question", "input", "problem", "prompt")
_ANSWER = ("answer", "target", "final_answer", "answerkey", "answer_key", "expected", "label")
_LETTERS = string.ascii_uppercase
_OPPOSITES = (("yes", "no"), ("true", "false"), ("valid", "invalid"))
MAX_LABELS = 8  # answers that are so few, and each repeated, are a closed set
MAX_ANSWER = 200

_OPTION = re.compile(r"^[ \t]*\(?([A-Z])[).:][ \t]+(.+)$", re.MULTILINE)
_UNITS = re.compile(r"^[$€£]\s*|\s*[$€£%]$")
_POINT = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+|(?=\.))(\.\d+)?([eE][-+]?\d{1,2}|/\d+)?", re.ASCII)
_COMMA = re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d+)(,\d+)?", re.ASCII)


def read_problems(path: Path) -> list[dict[str, Any]]:
    with at(str(path)):
        rows = read_rows(path, _QUESTION)
        column = column_of(rows, _ANSWER)
        answers = [_answer(row, column) for row in rows]
        answers = _with_decimal_points(rows, answers)
        counts_from_zero = "0" in answers
        problems = []
        for row, answer in zip(rows, answers, strict=True):
            with at(row.place):
                problem = _problem(row, answer, counts_from_zero)
            problems.append(replace(problem, category=row.label("category", "subject", "type")))
        _require_distinct(rows, problems)
        return [asdict(problem) for problem in _with_closed_set(problems)]


def _answer(row: Row, column: str) -> str:
    """After #### or in \\boxed{}, if it comes with its working."""
    text = row.text(column).rpartition("####")[2].strip()
    text = next(reversed(re.findall(r"\\boxed\{([^{}]*)\}", text)), text).replace("\u2212", "-")
    if not text:
        raise InputError(f"{row.place} has no {column}. Fill it in, or remove the row.")
    if len(text) > MAX_ANSWER or "\n" in text:
        raise InputError(f"{row.place} has working in its {column}. Give the answer alone, or put it after ####.")
    return text


def _with_decimal_points(rows: Sequence[Row], answers: list[str]) -> list[str]:
    """1,200 is twelve hundred, unless another answer, such as 2,5, shows that commas are decimal in this file."""
    bare = [re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", _UNITS.sub("", answer)) for answer in answers]  # noqa: RUF001
    forms = [(bool(_POINT.fullmatch(each)), bool(_COMMA.fullmatch(each))) for each in bare]
    if (False, True) not in forms:
        return [each if is_point else answer for answer, each, (is_point, _) in zip(answers, bare, forms, strict=True)]
    if (True, False) in forms:
        comma, point = (f"{rows[i].place} has {answers[i]}" for i in map(forms.index, ((False, True), (True, False))))
        raise InputError(f"{comma}, and {point}. Write all answers with a decimal point.")
    return [
        each.replace(".", "").replace(",", ".") if is_comma else answer
        for answer, each, (_, is_comma) in zip(answers, bare, forms, strict=True)
    ]


def _problem(row: Row, answer: str, counts_from_zero: bool) -> Problem:
    if not (question := row.text(*_QUESTION)):
        raise InputError("it has no question. Fill it in, or remove the row.")
    if body := row.text("body", "context", "passage"):  # SVAMP's often end in the middle of the question's sentence
        question = f"{body} {question}" if body[-1] in string.punctuation else f"{body}, {question}"
    if options := _options(row):
        listed = "\n".join(f"({letter}) {text}" for letter, text in zip(_LETTERS, options.values(), strict=False))
        letter = _letter(answer, options, counts_from_zero)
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
        given = [text for letter in "abcdefghij" if (text := row.text(letter))] if row.text("a") else []
        given *= len(given) > 1
    if not isinstance(given, list) or len(given) > len(_LETTERS) or not all(map(_is_scalar, given)):
        raise InputError("its choices are no list of up to 26 texts. In CSV, give them as columns A, B, C and so on.")
    return {str(label).upper(): str(text).strip() for label, text in zip(labels, given, strict=False)}


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float)


def _letter(answer: str, options: dict[str, str], counts_from_zero: bool) -> str:
    """From a label, an index or an option's text."""
    texts = [plain_text(text) for text in options.values()]
    if (label := answer.strip("(). ").upper()) in options:
        return _LETTERS[list(options).index(label)]
    if counts_from_zero and answer.isdecimal() and int(answer) < len(options):
        return _LETTERS[int(answer)]
    if plain_text(answer) in texts:
        return _LETTERS[texts.index(plain_text(answer))]
    hint = " An index counts from 0, and some row must show that." if answer.isdecimal() else ""
    raise InputError(f"its answer {answer!r} is none of its options. Give the option's letter or its text.{hint}")


def _require_distinct(rows: Sequence[Row], problems: Sequence[Problem]) -> None:
    first: dict[str, int] = {}
    for index, problem in enumerate(problems):
        if problems[earlier := first.setdefault(problem.question, index)].answer != problem.answer:
            raise InputError(
                f"{rows[index].place} repeats the question of {rows[earlier].place} with another answer. Remove one."
            )


def _with_closed_set(problems: list[Problem]) -> list[Problem]:
    labels = Counter(problem.answer for problem in problems if problem.kind == "text")
    if not 2 <= len(labels) <= MAX_LABELS or min(labels.values()) < 2:
        return problems
    return [
        replace(each, kind="word", choices=tuple(sorted(labels))) if each.kind == "text" else each for each in problems
    ]
