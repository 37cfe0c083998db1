"""Errors whose message is meant for the user, and is shown without a traceback."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class InputError(Exception):
    """Wrong input. The message names the cause and the fix."""

    def __init__(self, *args: object, field: str = "") -> None:
        super().__init__(*args)
        self.field = field  # the setting to correct, if there is one. A form shows the message beside it.


class NotFound(InputError):
    """There is nothing with the id that the user gave."""


class Conflict(InputError):
    """Someone else has decided about the incident since you read its `revision`."""


class RunError(Exception):
    """Any other failure that the message explains. A suite raises it to fail its run with that message."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of an input error's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}", field=error.field) from None


def existing(found: T | None, noun: str, key: str) -> T:
    if found is None:
        raise NotFound(f"there is no {noun} {key!r}.")
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[close[0]]!r}? " if close else ""


def is_a_matrix(name: str, cells: Iterable[str]) -> InputError:
    return InputError(f"{name} is a matrix. Name one of its cells: {', '.join(cells)}.")


def unknown(what: str, name: str, known: Collection[str]) -> InputError:
    choices = f"Choose from: {', '.join(known)}." if known else "There are none."
    return InputError(f"unknown {what} {name!r}. {suggestion(name, known)}{choices}")
