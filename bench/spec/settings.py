"""How settings are declared and checked. Config, `--set`, the form and the docs all derive from this."""

import dataclasses
import math
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Any, Literal, TypeVar

from bench.spec.errors import InputError, unknown

T = TypeVar("T")

# What a value can make a worker touch. model: a hub model or a folder. One of FILES: a file of that kind. declared:
# anything else that only the config or the local command line may name. trust: a model's own code or a key, which is
# granted together with the model or the address that it is for.
File = Literal["prompts", "requests", "trace", "problems", "corpus", "queries", "judgments"]
Reach = Literal["model", File, "declared", "trust"]
FILES = typing.get_args(File)

# In place of a sweep's values, for a setting of the type `tuple[int | Auto, ...]`: the run searches for them. For
# one of the type `int | Auto`, the run picks the value.
Auto = Literal["auto"]
AUTO: Auto = "auto"

# Of every setting, unless it has a narrower limit.
MAX_NUMBER = 10**9
MAX_ITEMS = 100
MAX_TEXT = 20_000

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WANTED = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Role(StrEnum):
    """What a setting means for the series key."""

    IDENTITY = "identity"  # It defines the work: another value starts a new series.
    PARAMETER = "parameter"  # Each value is a point of a sweep, with its own series, so adding one keeps the others.
    FACT = "fact"  # It may explain a change: the trend goes on, and an alert names it.
    INCIDENTAL = "incidental"  # It does not affect the series.


@dataclass(frozen=True)
class Setting:
    name: str
    item_type: type
    many: bool
    default: Any
    role: Role
    help: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    reach: Reach | None = None
    # A setting added after a release stays out of the key at this value, which keeps the old behaviour.
    neutral: object = None
    normalise: Callable[[object], str] | None = None  # checks text with a form of its own, and gives one spelling
    takes_auto: bool = False

    def parse(self, value: object) -> Any:
        """Check a value from TOML or JSON, or as typed on a command line."""
        if len(str(value)) > MAX_TEXT:
            raise InputError(f"{self.name} is over {MAX_TEXT:,} characters long. Shorten it.")
        if self.normalise:
            return self.normalise(value)
        if not self.many:
            return AUTO if self.takes_auto and str(value).strip().lower() == AUTO else self._parse_item(value)
        if isinstance(value, str):
            self._require_clear_commas(value.strip())
            value = [item for item in value.strip().strip("[]").split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if self.takes_auto and any(str(item).strip().lower() == AUTO for item in items):
            if len(items) > 1:
                raise InputError(f"{self.name} is either auto or a list of numbers, not both; got {as_text(items)}.")
            return (AUTO,)
        if not items and self.default:
            raise InputError(f"{self.name} needs at least one value, such as {as_text(self.default)}.")
        if len(items) > MAX_ITEMS:
            raise InputError(f"{self.name} has {len(items)} values, and may have {MAX_ITEMS}. Split the sweep.")
        return tuple(dict.fromkeys(self._parse_item(item) for item in items))

    def _require_clear_commas(self, text: str) -> None:
        if self.item_type not in (int, float):
            return
        if self.item_type is float and re.fullmatch(r"0,\d+|\d+,5", text):
            written, number = text, text.replace(",", ".")
        elif written := _with_thousands(text):
            number = written.replace(",", "")
        else:
            return
        raise InputError(
            f"{self.name}: {written} may be one number or several. For one, write {number}. For a sweep, put a space "
            'after each comma, as in "1, 5", and no zero in front of a number.'
        )

    def _parse_item(self, value: object) -> Any:
        item = _convert(value, self.item_type)
        if item is None:
            wanted = _WANTED[self.item_type] + (" or a list of them" if self.many else "")
            wanted += ", or auto" if self.takes_auto else ""
            example = f", such as {as_text(self.default)}" if self.default not in ("", (), AUTO) else ""
            raise InputError(f"{self.name} must be {wanted}{example}; got {value!r}.")
        if self.choices and item not in self.choices:
            raise unknown(self.name, item, self.choices)
        if self.minimum is not None and item < self.minimum:
            raise InputError(f"{self.name} must be at least {self.minimum}; got {item}.")
        if self.maximum is not None and item > self.maximum:
            raise InputError(f"{self.name} must be at most {self.maximum}; got {item}.")
        if self.maximum is None and self.item_type in (int, float) and abs(item) > MAX_NUMBER:
            raise InputError(f"{self.name} must be at most {MAX_NUMBER:,}; got {item}.")
        if item == "" and self.default != "":
            raise InputError(f"{self.name} is empty. Give a value, or leave it out for {self.default}.")
        return item


def _with_thousands(text: str) -> str:
    """The part of a list of numbers, if any, whose comma may well group thousands. Brackets say that it is a list.

    4,096 and 8,192 may, and so may 1,500. Nobody means 64,128 or 50,100 as one number.
    """
    if padded := re.search(r"(?<![\d.])\d+(, *0\d+)+", text):
        return padded[0].replace(" ", "")
    if text.startswith("["):
        return ""
    numbers = [int(each) for each in re.findall(r"\d{1,18}", text)]
    is_rising_sweep = len(numbers) > 2 and all(a < b for a, b in pairwise(numbers))
    for pair in re.finditer(r"(?<![\d.])([1-9]\d{0,2}),(?=(\d{3})(?![\d.]))", text):
        thousands, rest = int(pair[1]), int(pair[2])
        is_power_of_two, is_leap = rest.bit_count() == 1, rest > 10 * thousands and not is_rising_sweep
        if not is_power_of_two and (is_leap or (1000 * thousands + rest) % 1024 == 0):
            return f"{pair[1]},{pair[2]}"
    return ""


def _convert(value: object, kind: type) -> Any:
    """The value as that type, or None."""
    if isinstance(value, str):
        text = value.strip()
        if kind is bool:
            return _BOOLEANS.get(text.lower())
        try:
            value = kind(text)
        except ValueError:
            return None
    if kind is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, str) and not value.isprintable():
        return None
    return value if type(value) is kind else None


def as_text(value: object) -> str:
    """A value as it is written after `--set KEY=`."""
    if isinstance(value, list | tuple):
        text = ",".join(map(as_text, value))
        is_unclear = all(isinstance(item, int | float) for item in value) and _with_thousands(text)
        return text.replace(",", ", ") if is_unclear else text
    return str(value).lower() if isinstance(value, bool) else str(value)


def setting(default: T, role: Role, help: str, **limits: Any) -> T:
    """Declares a field of a settings class: a `bool`, an `int`, a `float`, a `str`, or a tuple of one of those.

    `limits` may be `minimum`, `maximum` and `choices`. When you add an identity setting to a suite that has history,
    also give `neutral`: the value that keeps the old behaviour, at which stored series go on. Put a parameter's value
    in the `params` of its samples and results.
    """
    return dataclasses.field(default=default, metadata={"role": role, "help": help, **limits})


def like(cls: type, name: str, *, whole: bool = False) -> Any:
    """Declare a field as another class does. Where that takes a sweep, this takes one point of it unless `whole`."""
    original = next(field for field in dataclasses.fields(cls) if field.name == name)
    default = original.default[0] if isinstance(original.default, tuple) and not whole else original.default
    return dataclasses.field(default=default, metadata=original.metadata)


def declared(cls: type) -> dict[str, Setting]:
    hints = typing.get_type_hints(cls)
    settings = {}
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        many = typing.get_origin(hint) is tuple
        item_type = typing.get_args(hint)[0] if many else hint
        if takes_auto := Auto in typing.get_args(item_type):
            item_type = typing.get_args(item_type)[0]
        settings[field.name] = Setting(
            field.name, item_type, many, field.default, takes_auto=takes_auto, **field.metadata
        )
    return settings


def parse_settings(cls: type[T], values: Mapping[str, object], noun: str = "setting") -> T:
    """The given values, checked, on top of the defaults."""
    settings = declared(cls)
    for name in values:
        if name not in settings:
            raise unknown(noun, name, settings)
    return cls(**{name: settings[name].parse(value) for name, value in values.items()})


def as_json(settings: Any) -> dict[str, Any]:
    values = dataclasses.asdict(settings)
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
