"""Controls whose value lives in the URL, by its key and not by its label, so that a view can be pasted to someone.

The URL decides: a control only writes to it. A value that is no longer possible falls back to the default.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, TypeVar

import streamlit as st

from bench.spec.errors import InputError
from dashboard.components.failures import guarded

T = TypeVar("T")

_PREFIX = "linked/"  # of the controls' keys
_MOVED = "moved/"  # before a menu's parameter: its label, if its value is not the one that the visitor last saw


def _bound(parameter: str, value: object, *resets: str) -> dict[str, Any]:
    """`resets` are the parameters that mean nothing once this one has changed."""
    key = _PREFIX + parameter
    st.session_state[key] = value
    if _written().get(parameter) != st.query_params.get_all(parameter):  # by Back, or on another page
        _written().pop(parameter, None)

    def remember() -> None:
        chosen = st.session_state[key]
        # An emptied list is an empty value, so that it does not go back to its default.
        values = (chosen or [""]) if isinstance(chosen, list) else [chosen] if chosen else []
        _written()[parameter] = list(map(str, values))
        for name in resets:
            _written().pop(name, None)
            st.query_params.pop(name, None)
        keep_shown()

    return {"key": key, "on_change": guarded(remember)}


def _written() -> dict[str, list[str]]:
    """What the controls have put in the URL."""
    written: dict[str, list[str]] = st.session_state.setdefault("written to the URL", {})
    return written


def keep_shown() -> None:
    """The callback of a button that acts on these controls. It puts their values in the URL again.

    A click straight after typing comes with the URL from before, which would otherwise undo what was typed.
    """
    for name, values in _written().items():
        if _PREFIX + name in st.session_state and st.query_params.get_all(name) != values:
            if values:
                st.query_params[name] = values
            else:
                del st.query_params[name]


def _distinct(options: Mapping[str, str]) -> Callable[[str], str]:
    """Streamlit knows an option by its label, and would swap two that have the same."""
    labels, seen = {}, Counter[str]()
    for key, label in options.items():
        seen[label] += 1
        labels[key] = f"{label} ({seen[label]})" if seen[label] > 1 else label
    return labels.__getitem__


def _one_of(parameter: str, options: Mapping[str, str], default: str | None = None) -> str:
    linked = st.query_params.get(parameter)
    return linked if linked is not None and linked in options else default or next(iter(options))


def choice(label: str, parameter: str, options: Mapping[str, str], *resets: str, default: str | None = None) -> str:
    value = _one_of(parameter, options, default)
    seen = st.session_state.get(_PREFIX + parameter, st.query_params.get(parameter, value))
    st.session_state[_MOVED + parameter] = label if seen != value else ""
    bound = _bound(parameter, value, *resets)
    chosen: str = st.selectbox(label, list(options), format_func=_distinct(options), **bound)
    return chosen


def require_as_seen(*parameters: str) -> None:
    """For a button that acts on those menus, once they are drawn. Raises InputError if one has moved by itself.

    That happens when its option has gone, or its default has changed, while the page stood open.
    """
    for label in filter(None, (st.session_state.get(_MOVED + each) for each in parameters)):
        raise InputError(f'"{label}" has changed since this page was drawn. Check the form, and press again.')


def tabs(parameter: str, options: Mapping[str, str], *resets: str, default: str | None = None) -> str:
    """Labels are read as Markdown, so they must not hold users' text."""
    chosen = _one_of(parameter, options, default)
    bound = _bound(parameter, chosen, *resets)
    st.segmented_control(
        parameter, list(options), format_func=_distinct(options), label_visibility="collapsed", required=True, **bound
    )
    return chosen


def several(
    label: str,
    parameter: str,
    options: Mapping[str, str],
    default: Sequence[str],
    *resets: str,
    placeholder: str = "All",
) -> list[str]:
    linked = st.query_params.get_all(parameter)
    chosen = [each for each in dict.fromkeys(linked) if each and each in options]
    chosen = chosen if chosen or linked == [""] else list(default)
    bound = _bound(parameter, chosen, *resets)
    st.multiselect(label, list(options), format_func=_distinct(options), placeholder=placeholder, wrap=True, **bound)
    return chosen


def text(label: str, parameter: str, *resets: str, default: str = "", placeholder: str = "") -> str:
    value = st.query_params.get(parameter, default)
    st.text_input(label, placeholder=placeholder, max_chars=200, **_bound(parameter, value[:200], *resets))
    return value.strip()


def switch(label: str, parameter: str) -> bool:
    return bool(st.toggle(label, **_bound(parameter, bool(st.query_params.get(parameter)))))


def day(label: str, parameter: str, default: date | None = None) -> date | None:
    try:
        value: date | None = date.fromisoformat(st.query_params.get(parameter, ""))
    except ValueError:
        value = default
    least, most = date(2000, 1, 1), date(2200, 1, 1)
    value = value if value and least <= value <= most else default
    st.date_input(label, None, least, most, format="YYYY-MM-DD", **_bound(parameter, value))
    return value


def page_number(parameter: str = "page") -> int:
    """The page that the URL names, counted from 0."""
    given = st.query_params.get(parameter, "")
    return max(0, int(given) - 1) if given.isascii() and given.isdigit() and len(given) < 7 else 0


def pager(number: int, has_more: bool, parameter: str = "page") -> None:
    def turn(to: int) -> None:
        keep_shown()
        st.query_params[parameter] = str(to + 1)

    if number or has_more:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Previous", f"{parameter}/back", on_click=guarded(turn), args=(number - 1,), disabled=not number)
            st.button("Next", f"{parameter}/on", on_click=guarded(turn), args=(number + 1,), disabled=not has_more)
            st.caption(f"Page {number + 1}")


def paged(items: Sequence[T], size: int, parameter: str = "page") -> Sequence[T]:
    """Draws the buttons, and gives that page's items."""
    number = min(page_number(parameter), max(0, len(items) - 1) // size)
    pager(number, len(items) > (number + 1) * size, parameter)
    return items[number * size : (number + 1) * size]
