"""Whether two mathematical answers are the same: expressions by their values, and lists of them part by part.

It uses no SymPy. A run's environment may lack that and a LaTeX parser, and a mark must not depend on what is installed
or on a time limit. Sums, integrals and absolute values get no value, and so are compared by their spelling.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

from bench.suites.problems.arithmetic import Value, are_equal, is_variable, value_of
from bench.suites.problems.latex import Tokens, tokens

# A formula that is longer or deeper is compared by its spelling. These limits bound the time and the recursion.
MAX_TOKENS = 300
MAX_DEPTH = 50
_POINTS = range(3)  # at which expressions with variables are compared
_OPENING, _CLOSING = ("(", "[", "{", r"\{", r"\begin"), (")", "]", "}", r"\}", r"\end")
_LESS, _MORE = ("<", r"\le"), (">", r"\ge")
_SET, _LIST, _UNION, _EQUATION, _IN_BASE, _MATRIX = r"\{\}", ",", r"\cup", "=", "_", "matrix"
_SIGNS = ({r"\pm": "+", r"\mp": "-"}, {r"\pm": "-", r"\mp": "+"})


@dataclass(frozen=True)
class _Group:
    kind: str  # a name above, or the brackets of a point or an interval, such as "(]"
    parts: tuple["_Group | Tokens", ...]


_Part = _Group | Tokens


def are_same(expected: str, given: str) -> bool:
    """A list without brackets may stand in any order where a set is expected."""
    as_list = re.sub(r",(?=\d)", ", ", given)  # 12,102 may be two numbers
    return any(_same(_parsed(expected), _parsed(each)) for each in dict.fromkeys((given, as_list)))


def is_readable(formula: str) -> bool:
    """Whether each of its parts has a value."""
    return all(_values(leaf) or leaf[-1:] == (r"\infty",) for leaf in _leaves(_parsed(formula)))


def is_list(formula: str) -> bool:
    return isinstance(part := _parsed(formula), _Group) and part.kind == _LIST


def as_number(formula: str) -> Fraction | None:
    """The rational number that a formula writes, as in x = \\frac32 or 2 \\times 10^3. A sum is not one yet."""
    part = _parsed(formula)
    if isinstance(part, _Group) and part.kind in (_EQUATION, _IN_BASE):
        part = part.parts[-1 if part.kind == _EQUATION else 0]
    if isinstance(part, _Group) or any(map(is_variable, part)):
        return None
    if re.search(r"[\d)}!] [-+]|\* (?!10 \^)|!|\\binom", " ".join(part)):
        return None
    values = _values(part)
    return values[0] if values and isinstance(values[0], Fraction) else None


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> _Part:
    found = tokens(formula)
    if re.fullmatch(r"\W*(\w ?= ?)?-?[1-9]\d{0,2}(,\d{3})+(?![\d,])[^,()\[\]]*", formula):  # such as 1,024
        found = tokens(formula.replace(",", ""))
    return _structure(found) if _is_small(found) else found


def _depths(formula: Tokens) -> list[int]:
    """After each token."""
    return list(accumulate((token in _OPENING) - (token in _CLOSING) for token in formula))


def _is_small(formula: Tokens) -> bool:
    commands = sum(token.startswith("\\") for token in formula)  # which nest without brackets too
    return len(formula) <= MAX_TOKENS and max(_depths(formula), default=0) + commands <= MAX_DEPTH


def _split(formula: Tokens, separators: Collection[str]) -> list[Tokens]:
    """Splits the formula at the separators that are outside all brackets."""
    cuts = [at for at, depth in enumerate(_depths(formula)) if not depth and formula[at] in separators]
    return [formula[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(formula)], strict=True)]


def _structure(formula: Tokens) -> _Part:
    if len(items := _split(formula, (",",))) > 1:
        return _Group(_LIST, _members(items))
    if len(sides := _split(formula, (r"\approx",))) > 1:  # the exact value counts, if there is one
        return _structure(sides[1] if _is_name(sides[0]) else sides[0])
    if len(sides := _split(formula, ("=",))) > 1:
        return _Group(_EQUATION, (_structure(sides[0]), _structure(sides[-1])))
    if len(intervals := _split(formula, (r"\cup",))) > 1:
        return _Group(_UNION, tuple(map(_structure, intervals)))
    if len(formula) > 2 and formula[-1] in _CLOSING and min(_depths(formula)[:-1]) > 0:
        return _bracketed(formula[0], formula[1:-1], formula[-1])
    if r"\pm" in formula:
        return _Group(_SET, _members([formula]))
    if len(formula) == 3 and formula[1] == "_" and formula[0].isdecimal():
        return _Group(_IN_BASE, (formula[:1], formula[2:]))
    return _interval(formula) or formula


def _members(items: list[Tokens]) -> tuple[_Part, ...]:
    """An item with ± is two."""
    return tuple(
        _structure(tuple(signs.get(token, token) for token in item))
        for item in items
        for signs in (_SIGNS if r"\pm" in item else ({},))
    )


def _bracketed(opening: str, inside: Tokens, closing: str) -> _Part:
    if opening == r"\begin":
        rows = [tuple(map(_structure, _split(row, ("&",)))) for row in _split(inside, ("\\\\",)) if row]
        if len(rows) == 1 or all(len(row) == 1 for row in rows):  # a vector
            return _Group("()", tuple(cell for row in rows for cell in row))
        return _Group(_MATRIX, tuple(_Group("()", row) for row in rows))
    items = _split(inside, (",",))
    if opening == r"\{" or (opening == "{" and len(items) > 1):
        return _Group(_SET, _members(items))
    return _Group(opening + closing, tuple(map(_structure, items))) if len(items) > 1 else _structure(inside)


def _interval(formula: Tokens) -> _Group | None:
    """The interval of an inequality such as 2 < x \\le 5 or x > 3."""
    signs = [token for token in formula if token in _LESS + _MORE]
    sides = _split(formula, _MORE if signs and signs[0] in _MORE else _LESS)
    if len(signs) not in (1, 2) or len(sides) != len(signs) + 1:
        return None
    if signs[0] in _MORE:
        signs, sides = signs[::-1], sides[::-1]
    if len(signs) == 1 and _is_name(sides[0]):
        signs, sides = ["<", *signs], [("-", r"\infty"), *sides]
    elif len(signs) == 1:
        signs, sides = [*signs, "<"], [*sides, (r"\infty",)]
    brackets = ("(" if signs[0] in "<>" else "[") + (")" if signs[1] in "<>" else "]")
    return _Group(brackets, (sides[0], sides[2])) if _is_name(sides[1]) else None


def _is_name(part: _Part) -> bool:
    """Such as x, a_n, f(x) or (r, \\theta)."""
    if isinstance(part, _Group):
        return all(map(_is_name, part.parts))
    return bool(part) and is_variable(part[0]) and bool(re.fullmatch(r"(_.+?)?(\(.+\))?", "".join(part[1:])))


def _is_equation(part: _Part) -> bool:
    return isinstance(part, _Group) and part.kind == _EQUATION


def _leaves(part: _Part) -> list[Tokens]:
    return [leaf for each in part.parts for leaf in _leaves(each)] if isinstance(part, _Group) else [part]


@lru_cache(maxsize=1024)
def _values(part: _Part) -> tuple[Value, ...]:
    """Its value at each point, or no values at all."""
    if isinstance(part, _Group) or not _is_small(part):
        return ()
    values = tuple(value for point in _POINTS if (value := value_of(part, point)) is not None)
    return values if len(values) == len(_POINTS) else ()


def _same(expected: _Part, given: _Part) -> bool:
    if expected == given or {expected, given} == {(r"\infty",), ("+", r"\infty")}:
        return True
    if isinstance(expected, _Group) and isinstance(given, _Group) and expected.kind == given.kind == _EQUATION:
        return _same_equation(expected, given)
    if isinstance(given, _Group) and given.kind == _EQUATION:
        return _same(expected, given.parts[1])
    if isinstance(expected, _Group) and expected.kind == _EQUATION:
        return _is_name(expected.parts[0]) and _same(expected.parts[1], given)
    if not isinstance(expected, _Group):
        values, others = _values(expected), _values(given)
        return bool(values and others) and all(map(are_equal, values, others))
    if not isinstance(given, _Group):
        return expected.kind == _IN_BASE and expected.parts[0] == given
    if len(expected.parts) != len(given.parts):
        return False
    if expected.kind == given.kind == _LIST and all(map(_is_equation, expected.parts + given.parts)):
        return _same_members(expected, given)
    if expected.kind in (_SET, _UNION):
        return given.kind in (expected.kind, _LIST) and _same_members(expected, given)
    is_alike = expected.kind == given.kind or {expected.kind, given.kind} == {"()", _LIST}
    return is_alike and all(map(_same, expected.parts, given.parts))


def _same_members(expected: _Group, given: _Group) -> bool:
    unmatched = list(given.parts)
    for member in expected.parts:
        if (match := next((each for each in unmatched if _same(member, each)), None)) is None:
            return False
        unmatched.remove(match)
    return True


def _same_equation(expected: _Group, given: _Group) -> bool:
    """Side by side, or with everything on the left and one a multiple of the other."""
    if all(map(_same, expected.parts, given.parts)):
        return True
    sides = [_values(side) for side in (*expected.parts, *given.parts)]
    try:
        ratios = [(a - b) / (c - d) for a, b, c, d in zip(*sides, strict=True)]
    except (ArithmeticError, ValueError):
        return False
    has_variable = any(len(set(side)) > 1 for side in sides)
    return has_variable and all(ratio and are_equal(ratio, ratios[0]) for ratio in ratios)
