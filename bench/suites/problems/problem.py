"""A problem with one checkable answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Literal

from bench.suites.problems.formulas import are_same
from bench.suites.problems.latex import delimited, tokens
from storage.records import Params

# word: one of `choices`. letter: A, B, … for one of `choices`. formula: mathematics that is no plain number, compared
# by value. text: anything else, compared in plain form.
Kind = Literal["number", "word", "letter", "formula", "text"]

_ASKS_FOR_A_FORM = re.compile(
    r"\b(?:simplify|factori[sz]e|factor|expand|rationali[sz]e|evaluate|compute)\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str  # as extraction gives it
    kind: Kind = "number"
    choices: Sequence[str] = ()
    asked: str = ""  # what is true of the right word, such as "is the shortest"
    category: str = ""
    alternatives: Sequence[str] = ()  # other answers that are right too

    @property
    def chance(self) -> float:
        return 1 / len(self.choices) if self.choices else 0.0

    @property
    def params(self) -> Params:
        return {"category": self.category} if self.category else {}

    def is_right(self, given: str | None) -> bool:
        answers = (self.answer, *self.alternatives)
        if self.kind != "formula" or given is None:
            return given in answers
        # What is to be simplified has the value of the answer, but repeating it answers nothing.
        if _ASKS_FOR_A_FORM.search(self.question) and tokens(given) in map(tokens, delimited(self.question)):
            return tokens(given) in map(tokens, answers)
        return any(are_same(answer, given) for answer in answers)


def plain_number(number: str) -> str:
    """One spelling for each value: 1200 for "1,200.00". A fraction, such as 2 1/3, has six digits."""
    whole, _, rest = number.replace(",", "").rpartition(" ")
    top, _, bottom = rest.partition("/")
    value = Decimal(top)
    if bottom and Decimal(bottom):
        value /= Decimal(bottom)
        value = Decimal(f"{Decimal(whole) + value.copy_sign(Decimal(whole)) if whole else value:.6g}")
    text = f"{value:f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) if value else "0"


def plain_fraction(value: Fraction) -> str | None:
    """The fraction spelled as an answer, or None if it has too many digits for one."""
    if max(abs(value.numerator), value.denominator) >= 10**28:
        return None
    return plain_number(str(value if 10**6 % value.denominator else Decimal(value.numerator) / value.denominator))


def plain_text(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'`“”$.! ")


def without_markup(text: str) -> str:
    """Markdown and LaTeX go, apart from \\boxed{}. Outputs and answer keys both pass through this."""
    text = re.sub(r"(?<=\d)(?:[\u202f\u2009\u00a0]|\\,|\{,\}|,\\! )(?=\d{3}\b)", ",", text)
    text = re.sub(
        r"\u2212|\u2013(?=\d)", "-", re.sub(r"\\(?:text|textbf|textnormal|mbox|mathrm|mathbf)\{([^{}]*)\}", r"\1", text)
    )
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text))
    return re.sub(r"\*\*|__|`|\\[()\[\]!,]|\\(?=[$%])|(?<!\S)\*(?=\S)|(?<=[^\s\d)])\*", "", text)
