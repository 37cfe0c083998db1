"""The value of a formula, with a fixed number in place of each variable.

Nothing is executed, and the work is bounded, since a model wrote the formula. Values are exact while they are rational.
"""

import cmath
import math
import re
import zlib
from collections.abc import Callable
from fractions import Fraction

from bench.suites.problems.latex import Tokens

Value = Fraction | complex

MAX_BITS = 20_000  # of an exact value
_NUMBER = re.compile(r"[\d.]*\d(e[-+]?\d{1,3})?", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z]|\\(alpha|beta|gamma|delta|theta|lambda|mu|rho|sigma|tau|phi|omega)")
_CONSTANTS: dict[str, Value] = {r"\pi": complex(math.pi), "e": complex(math.e), "i": 1j}
_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    r"\sin": cmath.sin,
    r"\cos": cmath.cos,
    r"\tan": cmath.tan,
    r"\cot": lambda x: 1 / cmath.tan(x),
    r"\sec": lambda x: 1 / cmath.cos(x),
    r"\csc": lambda x: 1 / cmath.sin(x),
    r"\arcsin": cmath.asin,
    r"\arccos": cmath.acos,
    r"\arctan": cmath.atan,
    r"\exp": cmath.exp,
    r"\ln": cmath.log,
    r"\log": cmath.log10,
}
_ENDS_A_PRODUCT = ("", "+", "-", ")", "}", "]")
_CLOSING = {"(": ")", "{": "}", "[": "]"}


def is_variable(token: str) -> bool:
    return bool(_VARIABLE.fullmatch(token))


def value_of(formula: Tokens, point: int = 0) -> Value | None:
    """The formula's value, or None if it has none or is unreadable. Each point gives the variables other numbers."""
    parser = _Parser(formula, point)
    try:
        value = parser.sum()
    except (ArithmeticError, ValueError):
        return None
    return value if not parser.next and (isinstance(value, Fraction) or cmath.isfinite(value)) else None


def are_equal(one: Value, other: Value) -> bool:
    if isinstance(one, Fraction) and isinstance(other, Fraction):
        return one == other
    try:
        return cmath.isclose(one, other, rel_tol=1e-12)
    except OverflowError:
        return False


class _Parser:
    """Each method reads one level of the grammar, and raises ValueError for what does not fit it."""

    def __init__(self, formula: Tokens, point: int) -> None:
        self._unread, self._last, self._point = list(reversed(formula)), "", point

    @property
    def next(self) -> str:
        return self._unread[-1] if self._unread else ""

    def sum(self) -> Value:
        value = self._product()
        while self.next in ("+", "-"):
            value = _bounded(value + self._product())  # which reads the sign
        return value

    def _product(self) -> Value:
        value = self._factor()
        while self.next not in _ENDS_A_PRODUCT:
            if self._skip("/"):
                value /= self._factor()
            elif self._skip("*") or self._last in (")", "}") or not _NUMBER.fullmatch(self.next):
                value *= self._factor()
            else:
                raise ValueError("a number follows with no operator")
            value = _bounded(value)
        return value

    def _factor(self) -> Value:
        sign = 1
        while self.next in ("+", "-"):
            sign *= -1 if self._take() == "-" else 1
        value = self._mixed_number() or self._atom()
        if self._skip("!"):
            value = _factorial(value)
        if self._skip("^"):
            value = _power(value, -self._atom() if self._skip("-") else self._atom())
        return sign * value

    def _mixed_number(self) -> Value | None:
        match self._unread[:-5:-1]:
            case [whole, r"\frac", top, bottom] if (whole + top + bottom).isdecimal() and int(top) < int(bottom):
                del self._unread[-4:]
                return int(whole) + Fraction(int(top), int(bottom))
        return None

    def _atom(self) -> Value:
        token = self._take()
        if _NUMBER.fullmatch(token):
            return Fraction(token)
        if token in _CLOSING:
            value = self.sum()
            if not self._skip(_CLOSING[token]):
                raise ValueError("a bracket is left open")
            return value
        if token == r"\frac":
            return self._atom() / self._atom()
        if token == r"\binom":
            n, k = self._atom(), self._atom()
            return _factorial(n) / _factorial(k) / _factorial(n - k)
        if token == r"\sqrt":
            degree = self._atom() if self.next == "[" else Fraction(2)
            value = self._atom()
            is_real_root = isinstance(value, Fraction) and value < 0 and degree in (3, 5, 7)
            return -_power(-value, 1 / degree) if is_real_root else _power(value, 1 / degree)
        if token in _FUNCTIONS:
            return self._function(token)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if is_variable(token):
            name = token + (self._take() if self._skip("_") else "")
            return 1 + Fraction(zlib.crc32(f"{name} {self._point}".encode()) % 10_007, 5_003)
        raise ValueError(f"{token} is unknown")

    def _function(self, name: str) -> Value:
        base = self._atom() if name == r"\log" and self._skip("_") else None
        exponent = self._atom() if self._skip("^") else Fraction(1)
        if exponent.real < 0:
            raise ValueError("this may be the inverse function")
        is_bracketed = self.next in _CLOSING
        argument = self._atom() if is_bracketed else self._factor()
        while not is_bracketed and (is_variable(self.next) or self.next == r"\pi"):  # as in \sin 2x
            argument = _bounded(argument * self._factor())
        value = _FUNCTIONS[name](complex(argument))
        return _power(value if base is None else value / cmath.log10(base), exponent)

    def _take(self) -> str:
        self._last = self._unread.pop() if self._unread else ""
        return self._last

    def _skip(self, token: str) -> bool:
        return self.next == token and bool(self._take())


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Value) -> Value:
    if isinstance(value, Fraction) and _bits(value) > MAX_BITS:
        raise OverflowError
    return value


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if _bits(base) * abs(exponent) > MAX_BITS:
            raise OverflowError
        return base**exponent.numerator
    value = complex(base) ** complex(exponent)
    if base and not value:
        raise OverflowError  # all values that are so small would seem equal
    return value


def _factorial(value: Value) -> Value:
    if isinstance(value, Fraction) and value.denominator == 1 and 0 <= value <= 1000:
        return Fraction(math.factorial(value.numerator))
    if value.imag:
        raise ValueError("the factorial of a complex number")
    return complex(math.gamma(value.real + 1))
