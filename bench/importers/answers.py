"""The column of right answers in a file of problems. The column as a whole tells what a comma or a dot means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench.importers.tables import Row
from bench.spec.errors import InputError
from bench.suites.problems.formulas import as_number, is_list, is_readable
from bench.suites.problems.latex import boxes
from bench.suites.problems.problem import Kind, Problem, plain_fraction, plain_number, plain_text, without_markup

MAX_ANSWER = 200
MAX_FORMULA = 2000
MAX_DENOMINATOR = 99  # six digits do not tell fractions with larger ones apart
_OPPOSITES = (("yes", "no"), ("true", "false"), ("valid", "invalid"))

# What spreadsheets leave for a missing number, and their ways to write a negative one.
_NO_VALUE = re.compile(r"nan|-?inf|n/a|#[a-z/0]+[!?]?|\([\d.]+\)|[\d.,]+-", re.IGNORECASE)
_ASCII_DIGITS = {0xFF10 + digit: str(digit) for digit in range(10)}
_UNITS = re.compile(r"^[$€£]\s*|\s*[$€£%]$")
_WITH_WORDS = re.compile(
    r"^(?:(?i:about|approx\.?|approximately|ca\.) +)?([-+$\d.,]*\d)"
    r"(?: +(?!hundred|thousand|[mb]illion|pi$|[a-fi-kn-rt-z]$)[A-Za-z ]+\.?)?$"
)
_POINT = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d+|(?=\.))(\.\d+)?([eE][-+]?\d{1,2}|/\d+)?", re.ASCII)
_COMMA = re.compile(r"[-+]?(\d{1,3}(\.\d{3})+|\d+)(,\d+)?", re.ASCII)
_DOT_MAY_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_QUOTED_LIST = re.compile(r"""\[(['"])[^'"\\]*\1(, ?\1[^'"\\]*\1)*\]""")  # as pandas writes a list into a cell
_ALGEBRA = re.compile(r"[+*/=<>,;!(]|\d\$? (?:and|or) |[a-z] ?-|- ?[a-z]|\d ?(?:[a-z]|pi)\b")
_ASKS_FOR_SEVERAL = re.compile(
    r"(?<!decimal )\bcommas?\b|(?<!of )\b(?:all|both) (?:\w+ ){0,3}(?:roots|solutions|values)\b", re.IGNORECASE
)
_ASKS_FOR_AN_ORDER = re.compile(
    r"\b(?:order(?:ed)?|sort(?:ed)?|respectively|(?:a|de)scending|(?:in|de)creasing|\w+est to \w+est)\b"
    r"|(?<!the )\bfirst\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Answer:
    row: Row
    written: str  # with any LaTeX
    text: str  # without markup. A number has a decimal point and no unit.
    is_several: bool = False  # its commas part numbers


def read_answers(rows: Sequence[Row], questions: Sequence[str], column: str) -> list[list[Answer]]:
    """For each row, those that are right."""
    found = [
        _answer(replace(row, cells={column: each}), column, question)
        for row, question in zip(rows, questions, strict=True)
        for each in _listed(row.cells.get(column))
    ]
    if 2 * sum(bool(_POINT.fullmatch(each.text)) for each in found) > len(found):
        # Among numbers, "18 apples" is 18. Elsewhere it may be a title, or an option.
        found = [replace(each, text=_WITH_WORDS.sub(r"\1", each.text)) for each in found]
    settled = iter(_with_decimal_points(found))
    return [[next(settled) for _ in _listed(row.cells.get(column))] for row in rows]


def _listed(cell: object) -> Sequence[object]:
    if isinstance(cell, str) and (quoted := _QUOTED_LIST.fullmatch(cell.strip())):
        return quoted[0].split(quoted[1])[1::2]
    return cell if isinstance(cell, list) and cell else [cell]


def _answer(row: Row, column: str, question: str) -> Answer:
    """After #### or in \\boxed{}, if it comes with its working."""
    written = row.text(column).rpartition("####")[2].translate(_ASCII_DIGITS).strip()
    written = re.sub(r"(?<=\d)[\u202f\u2009\u00a0](?=\d{3}\b)", "", written)  # between thousands
    written = boxed[-1].content if (boxed := boxes(written)) else written
    written = inner[1].strip() if (inner := re.fullmatch(r"\$+([^$]+)\$+", written)) else written
    if not (text := without_markup(written).strip()):
        raise InputError(f"{row.place} has no {column}. Fill it in, or remove the row.")
    if _NO_VALUE.fullmatch(text):
        raise InputError(
            f"{row.place} has {text!r} for its {column}. Write a plain number such as -6, or remove the row."
        )
    is_formula = "\\" in text and (boxed or is_readable(written))
    if len(text) > MAX_FORMULA or (not is_formula and (len(text) > MAX_ANSWER or "\n" in text)):
        raise InputError(f"{row.place} has working in its {column}. Give the answer alone, or put it after ####.")
    is_several = bool(re.fullmatch(r"-?\d+(,[1-9]\d*|,0)+", written) and _ASKS_FOR_SEVERAL.search(question))
    return Answer(row, written, text, is_several)


def _with_decimal_points(answers: list[Answer]) -> list[Answer]:
    bare = [re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", _UNITS.sub("", each.text)) for each in answers]  # noqa: RUF001
    numbers = [replace(each, text=text) for each, text in zip(answers, bare, strict=True) if not each.is_several]
    has_comma = _has_decimal_comma(numbers)
    return [
        replace(each, text=text.replace(".", "").replace(",", ".") if has_comma else text)
        if (_COMMA if has_comma else _POINT).fullmatch(text) and not each.is_several
        else each
        for each, text in zip(answers, bare, strict=True)
    ]


def _has_decimal_comma(answers: list[Answer]) -> bool:
    """1,200 is twelve hundred, unless another answer, such as 2,5, shows that commas are decimal in this file."""
    commas = [each for each in answers if _COMMA.fullmatch(each.text) and not _POINT.fullmatch(each.text)]
    # 1,200 could be either, and 1.200 follows the others.
    points = [e for e in answers if _POINT.fullmatch(e.text) and ("," in e.text or not _COMMA.fullmatch(e.text))]
    if not commas:
        return not points and _dots_group_thousands(answers)
    row, text = commas[0].row, commas[0].text
    if any("\\" in each.written for each in answers) or (points and not row.delimiter):
        return False  # such files have no decimal comma, so -2,1 is two numbers
    advice = "Write a decimal with a point, and a list with a space after each comma."
    if points:
        raise InputError(f"{row.place} has {text}, and {points[0].row.place} has {points[0].text}. {advice}")
    if not row.delimiter and "," in text:
        raise InputError(f"{row.place} has {text}, which may be one number or two. {advice}")
    return True


def _dots_group_thousands(answers: list[Answer]) -> bool:
    """Where decimals have a comma, spreadsheets part their cells with semicolons or tabs."""
    dotted = [each for each in answers if "." in each.text and _POINT.fullmatch(each.text)]
    if not dotted or dotted[0].row.delimiter not in (";", "\t"):
        return False
    if not all(_DOT_MAY_GROUP.fullmatch(each.text) for each in dotted):
        return False
    # A sheet that pads 2.5 to 2.500 would pad 987 too.
    if any(each.text.endswith("0") for each in dotted) and any(each.text.isdecimal() for each in answers):
        return True
    row, text = dotted[0].row, dotted[0].text
    raise InputError(
        f"{row.place} has {text}, which may have thousands or decimals. Write {text.replace('.', '')}, or {text}0."
    )


def free_problem(question: str, answers: Sequence[Answer]) -> Problem:
    """One that has no options. Its kind is the one that suits all of its right answers."""
    for pair in _OPPOSITES:
        if len(words := {plain_text(each.text) for each in answers}) == 1 and words <= set(pair):
            return Problem(question, words.pop(), "word", pair)
    typed = [_typed(question, each) for each in answers]
    kinds = {kind for kind, _ in typed}
    kind: Kind = "formula" if "formula" in kinds else "text" if "text" in kinds else "number"
    texts = [text if own == kind else plain_text(each.text) for each, (own, text) in zip(answers, typed, strict=True)]
    first, *others = dict.fromkeys(texts)
    return Problem(question, first, kind, alternatives=tuple(others))


def _typed(question: str, answer: Answer) -> tuple[Kind, str]:
    written, text = " ".join(answer.written.split()), answer.text
    if letter := re.fullmatch(r"\(([A-Z])\)", text):
        if written == text and not re.search(rf"\b{letter[1]}\b", question):
            raise InputError(f"its answer is {text}, but it has no options. Put each in the question, as (A) ….")
        return "formula", letter[1]  # the name of a thing in the question, such as a graph
    if re.fullmatch("[A-Z]", text) and written != text:
        return "formula", text
    is_number = bool(_POINT.fullmatch(text)) and not answer.is_several
    if is_number and int(text.partition("/")[2] or 1) <= MAX_DENOMINATOR:
        return "number", plain_number(text)
    has_latex = re.search(r"\\[A-Za-z{]|[√π∞±°²]|\^|\d_", text) or r"\frac" in written
    if not (is_number or has_latex or (_ALGEBRA.search(text) and is_readable(written) and text.count("/") < 2)):
        return "text", plain_text(text)
    value = None if answer.is_several or re.search(r"[_=]", text) else as_number(written)
    if value is not None and value.denominator <= MAX_DENOMINATOR and (number := plain_fraction(value)):
        return "number", number
    if answer.is_several:
        written = written.replace(",", ", ")
    is_collection = _ASKS_FOR_SEVERAL.search(question) or re.search(r"\b(?:and|or)\b", text)
    has_several_unknowns = len(set(re.findall(r"(\w) ?=", text))) > 1
    if is_list(written) and is_collection and not has_several_unknowns and not _ASKS_FOR_AN_ORDER.search(question):
        return "formula", rf"\{{{written}\}}"
    return "formula", written
