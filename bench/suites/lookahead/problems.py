"""A problem with one checkable answer."""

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
    """One spelling for each value: 1200 for "1,200.00". A fraction has six digits."""
    top, _, bottom = number.replace(",", "").partition("/")
    value = Decimal(f"{Decimal(top) / Decimal(bottom):.6g}") if bottom and Decimal(bottom) else Decimal(top)
    text = f"{value:f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) if value else "0"


def plain_text(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'`“”$. ")
