"""A problem with one checkable answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

# word: one of `choices`. letter: A, B, … for one of `choices`. text: anything else, compared in plain form.
Kind = Literal["number", "word", "letter", "text"]


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str  # as extraction gives it
    kind: Kind = "number"
    choices: Sequence[str] = ()
    asked: str = ""  # what is true of the right word, such as "is the shortest"
    category: str = ""

    @property
    def chance(self) -> float:
        return 1 / len(self.choices) if self.choices else 0.0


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


def plain_text(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'`“”$.! ")


def without_markup(text: str) -> str:
    """Markdown and LaTeX go, apart from \\boxed{}. Outputs and answer keys both pass through this."""
    text = re.sub(r"(?<=\d)(?:[\u202f\u2009\u00a0]|\\,|\{,\})(?=\d{3}\b)", ",", text)
    text = re.sub(r"\u2212|\u2013(?=\d)", "-", re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1", text))
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text))
    return re.sub(r"\*\*|__|`|\\[()\[\]!,]|\\(?=[$%])|(?<!\S)\*(?=\S)|(?<=[^\s\d)])\*", "", text)


BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
