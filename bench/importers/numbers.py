"""Numbers may be written as `1,234.5`, `1.234,5` or `1 234,5`. The column as a whole must show its decimal mark. If it
has only values such as `1,234`, or `1.234` between semicolons, `import` needs `--decimal`.
"""

import math
import re
from collections.abc import Iterable

from bench.spec.errors import InputError

_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_TIDY = str.maketrans({"\u2212": "-", "\u2013": "-"} | dict.fromkeys(" \u00a0\u202f\u2009'\u2019"))
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d\d\d|(\{mark}\d\d)+\{mark}\d\d\d)+", re.ASCII) for mark in ".,"
}
EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d\d\d", re.ASCII)  # may have decimals or thousands
_OTHER = {".": ",", ",": "."}


def decimal_mark(texts: Iterable[str], delimiter: str, given: str | None = None, *, may_group: bool = False) -> str:
    """Raises InputError if it cannot be told, and matters. `may_group`: something suggests that 1.234 is 1234."""
    if given:
        return given
    shown: dict[str, str] = {}
    unsure: dict[str, str] = {}
    telling = ""  # once a mark is shown, only a text with the other can say more
    for text in texts:
        if telling not in text:
            continue
        if (last := max(".,", key=text.rfind)) in text:
            if EITHER.fullmatch(text.strip()):
                unsure.setdefault(last, text)
            else:
                shown.setdefault(_OTHER[last] if text.count(last) > 1 else last, text)
                telling = _OTHER[next(iter(shown))]
    if len(shown) > 1:
        raise InputError(f"{shown['.']!r} has a decimal point, and {shown[',']!r} a decimal comma. Use one of the two.")
    # Semicolons part the cells where the comma is decimal, and there a dot groups thousands.
    if not shown and (doubt := unsure.get(",") or ((may_group or delimiter == ";") and unsure.get("."))):
        raise InputError(
            f"{doubt!r} may have decimals or thousands. Say which with --decimal point or --decimal comma."
        )
    return next(iter(shown), ".")


def without_groups(text: str, mark: str) -> str:
    """1024 for a whole number such as 1,024 or 1 024. Any other text stays as it is."""
    digits = re.sub("[ '\u2019]", _OTHER[mark], text)
    return digits.replace(_OTHER[mark], "") if _GROUPED[_OTHER[mark]].fullmatch(digits) else text


def parse_number(text: str, mark: str = ".") -> float | None:
    """None for an empty cell, and for what stands for one."""
    try:
        if mark == "." and math.isfinite(value := float(text)) and "_" not in text:
            return value
    except ValueError:
        pass
    if (tidy := text.strip().translate(_TIDY)).lower() in _UNKNOWN:
        return None
    whole, point, rest = tidy.partition(mark)
    if _GROUPED[_OTHER[mark]].fullmatch(whole):
        whole = whole.replace(_OTHER[mark], "")
    try:
        if (
            _OTHER[mark] not in whole + rest
            and "_" not in tidy
            and math.isfinite(value := float(whole + "." * len(point) + rest))
        ):
            return value
    except ValueError:
        pass
    raise InputError(f"{text!r} is no number. Leave out any unit or sign such as %, or leave the cell empty.")
