"""Finds formulas in a text, and cuts one into tokens that do not depend on how it was typeset."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

Tokens = tuple[str, ...]

_BRACE = re.compile(r"(\\(?:boxed|fbox|framebox)\s*)?\{|\}|\\[{}\\]")
_DELIMITED = re.compile(r"(?<!\\)\$\$?((?:[^$\\]|\\.)+)\$|\\\((.+?)\\\)|(?<!\\)\\\[(.+?)\\\]", re.DOTALL)
_FUNCTIONS = "sqrt|pi|(?:arc)?(?:sin|cos|tan)|cot|sec|csc|ln|log|exp"
_PROSE = re.compile(
    rf"(?:^|(?<![-+*/=])\s)(?!(?:{_FUNCTIONS}|and|or|inf|infinity)\b)[A-Za-z]{{2,}}(?=\$?[.,:;]?(?:\s+[^-+*/=\s]|$))"
)
_TEXT = r"\\(?:text(?:bf|rm|it|normal)?|mbox|math(?:rm|bf|it)|boldsymbol|operatorname)\s*"
_SYMBOLS = str.maketrans(
    {"\u2212": "-", "–": "-", "×": "*", "·": "*", "÷": "/", "√": r"\sqrt ", "π": r"\pi ", "∞": r"\infty "}
    | {"±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "\u222a": r"\cup ", "∈": "=", "≈": r"\approx ", "²": "^2 ", "³": "^3 "}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))", ""),  # between thousands
        (r"(\\\\)(?:\[\d\w*\])?|\\(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad)(?![a-z])|\\[ !,;:()\[\]]", r"\1 "),
        (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree|°|\\?[$%€£]|~|`", " "),
        (rf"{_TEXT}\{{[\s,]*(?:and|or)\s*\}}|\b(?:and|or)\b", ","),
        (r",\s*,", ","),
        (
            rf"(?<=[\w)}}])\s*+{_TEXT}\{{\s*(?![ei]\s*\}}|[ap]\.?m\b|\w*illion|thousand)[A-Za-z][^{{}}]*\}}(?:\^\{{?[23]\}}?)?",
            "",
        ),
        (rf"{_TEXT}\{{([^{{}}]*)\}}", r" \1 "),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"(\\frac|\\binom)\s*(\d)", r"\1{\2}"),
        (r"(?<![\d.,])(\d+) +(\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"\\(begin|end)\{(?:[pb]?matrix|array)\}(?:\{[lcr]+\})?", r"\\\1 "),
        (rf"(?<![\\A-Za-z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
        (r"(?<![\\A-Za-z])inf(?:inity)?\b", r"\\infty"),
    )
]
_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|\d+(?:\.\d+)?(?:e[-+]?\d+)?|\.\d+|[A-Za-z]{4,}|[<>]=|\*\*|\S", re.ASCII)
_SYNONYMS = {r"\cdot": "*", r"\times": "*", r"\div": "/", "**": "^", r"\in": "=", ";": ","}
_SYNONYMS |= {r"\leq": r"\le", "<=": r"\le", r"\geq": r"\ge", ">=": r"\ge", r"\lt": "<", r"\gt": ">"}


@dataclass(frozen=True)
class Box:
    start: int
    end: int
    content: str


def boxes(text: str) -> list[Box]:
    """Each \\boxed{} that is closed, at any depth of braces. Of a box within a box, the inner one counts."""
    found: list[Box] = []
    opened: list[re.Match[str]] = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "}":
            if opened and (first := opened.pop())[1] and not (found and found[-1].start > first.start()):
                found.append(Box(first.start(), brace.end(), text[first.end() : brace.start()].strip()))
        elif brace[0] == "{" or brace[1]:
            opened.append(brace)
    return found


def delimited(text: str) -> Iterator[str]:
    """What stands between $…$, \\(…\\) or \\[…\\]."""
    return ((found[1] or found[2] or found[3]).strip() for found in _DELIMITED.finditer(text))


def before_prose(text: str) -> str:
    """The formula that a text opens with, which ends at the first word."""
    text = text.strip().rstrip(".")
    hidden = re.sub(rf"{_TEXT}\{{[^{{}}]*\}}", lambda found: "#" * len(found[0]), text)
    word = _PROSE.search(hidden)
    return re.sub(r"(?:[\s,.:;(]|\band\b|\bor\b)*$", "", text[: word.start()] if word else text, count=1)


def tokens(formula: str) -> Tokens:
    """The formula's tokens, without spacing, units, and braces that hold one token."""
    text = formula.translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    found: list[str] = []
    for token in _TOKEN.findall(text.strip().rstrip(".,")):
        if token == "}" and found[-2:-1] == ["{"]:
            del found[-2]
        else:
            found.append(_SYNONYMS.get(token, token))
    return tuple(found)
