"""Sorts a file's fields into settings, which make a series, and facts, which may explain a change in one.

Whatever is not known to be something else is a setting: two series too many mislead less than one of unlike things.
Where a file lists every setting, one at 0 or at its known default does not count, so that the columns which a new build
adds split no trend. A list of numbers is never a setting, unless it is text with whole numbers, such as [1, 128].
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bench.spec.secrets import without_credentials
from storage.masking.names import names_work

_FACT = re.compile(
    r"(?!(model|data_?set|data|prompts?|tokenizer)[._](version|revision))"  # which say what the work is
    r"(.*[._])?(version|commit|sha|(commit|git|build)_(hash|id|number)|revision|hostname|time_?stamp|seed(\.\w+)?)|"
    r"build|driver|image|host|user|notes?|remarks?|comments?|date|(start|end)_time|(run|job|benchmark)_id|uuid"
)
_COMMIT_DATE = re.compile(
    r"((git|code|build|repo|head|last|vllm|sglang|metadata|labels|tags)[._]?)*"
    r"(commit(ter|ted)?[._]?(time_?stamp|date(_?time)?|time|ts|epoch)|committed(_?(at|on))?|date_of_commit)"
    r"(_?\(?(utc|unix|iso|m?s)\)?)?|git[._](date|time_?stamp)|ordered_at",
    re.IGNORECASE,
)
_PRIVATE = re.compile(
    r".*headers?|authorization|cli_command|key|token|.*(api_?key|(access|auth|api|hf)_token|secret|password)",
    re.IGNORECASE,
)
_OFF = (0, "none")
_FRACTIONS = re.compile(r"\[(?=.*\d\.\d)([-+\d.,\s\[\]e]|null|none|nan)*\]", re.IGNORECASE)
MAX_LIST_FACT = 100  # characters. A longer list of numbers has one for each request, and explains nothing.


class _Numbers(str):
    """A list of numbers, as JSON."""


def is_fact(name: str) -> bool:
    return bool(_FACT.fullmatch(name)) or is_commit_date(name)


def is_commit_date(name: str) -> bool:
    return bool(_COMMIT_DATE.fullmatch(name))


def is_private(name: str) -> bool:
    return any(map(_PRIVATE.fullmatch, name.split(".")))


def is_list_of_figures(text: str) -> bool:
    """Such as [0.52, 0.55], written as text. Text with whole numbers only, such as the shape [1, 128], is a name."""
    return bool(_FRACTIONS.fullmatch(text.strip()))


def plain(value: Any) -> Any:
    """In one spelling, whether it came as JSON or as text."""
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in ("true", "false"):
            return int(text.lower() == "true")
        if not re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", text, re.ASCII):
            return without_credentials(text)
        value = float(text)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if abs(value) < float("inf") else str(value)
    return int(value) if isinstance(value, bool) else value


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """With dotted names, and without keys and headers."""
    if is_private(name) and not names_work(name, value):
        return
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from flattened(each, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and len(value) == 1:
        yield from flattened(value[0], name)
    elif isinstance(value, list) and any(isinstance(each, Mapping) for each in value):
        yield from flattened(dict(enumerate(value)), name)
    elif _is_numbers(value):
        yield name, _Numbers(json.dumps(value))
    elif isinstance(value, list):
        yield name, plain(json.dumps(value)) if value else None
    else:
        yield name, value


def _is_numbers(value: Any) -> bool:
    """Whether it is a list, at any depth, of numbers. They may be written as text, or be missing."""
    if not isinstance(value, list) or not value:
        return False
    return all(each in (None, []) or _is_number(each) or _is_numbers(each) for each in value)


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, bool)


@dataclass(frozen=True)
class Fields:
    settings: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    # Settings that are off, or at their default. They make no series, since a new build adds such.
    neutral: dict[str, Any] = field(default_factory=dict)
    # The names of what is no setting because it was measured. A stored run with one as a setting was misread.
    measured: list[str] = field(default_factory=list)


def sorted_out(
    fields: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, *, lists_all: bool = False
) -> Fields:
    """`lists_all`: the file has every setting of its build. In any other, one that is there was chosen, even if off."""
    found = Fields()
    # Flattening would take a list of one number, from a run of one request, for that number.
    marked = {name: _Numbers(json.dumps(each)) if _is_numbers(each) else each for name, each in fields.items()}
    for name, given in flattened(marked):
        if (value := plain(given)) in (None, ""):
            continue
        if isinstance(given, _Numbers) or (isinstance(given, str) and is_list_of_figures(given)):
            found.measured.append(name)
            if len(value) <= MAX_LIST_FACT:
                found.facts[name] = value
        elif is_fact(name):
            if is_commit_date(name):  # format 5 took some of these for settings
                found.measured.append(name)
            found.facts[name] = given.strip() if isinstance(given, str) and not isinstance(value, str) else value
        elif value in ([defaults[name]] if defaults and name in defaults else _OFF if lists_all else ()):
            found.neutral[name] = value
        else:
            found.settings[name] = value
    return found


def without(fields: Mapping[str, Any], pattern: re.Pattern[str]) -> dict[str, Any]:
    return {name: value for name, value in flattened(fields) if not pattern.fullmatch(name)}
