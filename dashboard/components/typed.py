"""Form fields that keep what was typed into them while the rest of the form changes, and through Back or a reload.

The browser writes each value into the URL itself. So, unlike in `url_state`, a click that follows the typing at once
cannot act on the value from before it.
"""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from bench.spec.errors import InputError


def field(parameter: str, default: object, start: str, *, in_url: bool = True) -> dict[str, Any]:
    """The arguments for a widget whose own default is `default`.

    `start` names what the form starts from, and a new start empties the field. A field that nobody has changed follows
    its default. Without `in_url`, the value lasts only as long as the tab.
    """
    state, now = st.session_state, (start, default)
    before = state.get(f"default/{parameter}", now)
    if before != now and parameter in state and (before[0] != start or state[parameter] == before[1]):
        state[parameter] = default
    state[f"default/{parameter}"] = now
    return {"key": parameter, "bind": "query-params"} if in_url else {"key": parameter, "persist_state": "session"}


def text(label: str, parameter: str, default: str, start: str, *, in_url: bool = True, **options: Any) -> str:
    return str(st.text_input(label, default, **field(parameter, default, start, in_url=in_url), **options)).strip()


def lines(
    label: str, parameter: str, default: list[str], start: str, *, in_url: bool = True, **options: Any
) -> list[str]:
    """The lines that are not empty."""
    first = "\n".join(default)
    given = st.text_area(label, first, height="content", **field(parameter, first, start, in_url=in_url), **options)
    return [line.strip() for line in given.splitlines() if line.strip()]


def pairs(label: str, given: list[str], example: str) -> Mapping[str, str]:
    """Reads lines of KEY=VALUE."""
    found = {}
    for line in given:
        key, equals, value = (part.strip() for part in line.partition("="))
        if not key or not equals:
            raise InputError(f"{label}: write one KEY=VALUE on each line, such as {example}; got {line!r:.80}.")
        if key in found:
            raise InputError(f"{label}: {key!r} is there twice. Give it once.")
        found[key] = value
    return found
