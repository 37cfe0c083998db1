"""Turns a [servers.NAME] table with a `matrix` into one table for each variant, with its placeholders filled in."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from bench.config.matrix import cells_of
from bench.config.validation import wrong_value
from bench.spec.errors import InputError, at, suggestion
from bench.spec.placeholders import open_quote, quoted
from bench.spec.settings import as_text

BUILT_IN = ("port", "gpus", "checkout", "commit")  # placeholders that are filled in when the server starts
_COMMANDS = ("launch", "stop")
_KEY = r"[A-Za-z_][\w-]*"
_PLACEHOLDER = re.compile(rf"(?<![${{])\{{({_KEY})\}}")  # ${NAME} is the shell's, and {{name}} a template's


def variants_of(name: str, table: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`matrix` gives a list of values for each placeholder, and declares a server for each combination. With `matrix =
    { seqs = [64, 256] }` and `--max-num-seqs {seqs}` in `launch`, the table `stack` declares `stack.seqs-64` and
    `stack.seqs-256`. A benchmark on `stack` then runs on each.

    Each key needs its placeholder, and each placeholder its key. Any key of the table can hold one, as in `gpus =
    "{tp}"`. In `launch` and `stop`, a value is one argument, a list is several, and `""` is none. `${NAME}` is left to
    the shell. A command that hands its text to a second shell, as `ssh` does, loses the quoting of values.
    """
    # Returns the variants by name. A table without a matrix is its only variant.
    matrix, keys = table.get("matrix", {}), {key: value for key, value in table.items() if key != "matrix"}
    if not isinstance(matrix, dict):
        raise wrong_value("matrix", "a table, such as { seqs = [64, 256] }", matrix)
    texts = {key: value for key, value in keys.items() if isinstance(value, str)}
    with at("matrix"):
        cells = cells_of(name, matrix)
        for key, values in matrix.items():
            _check_axis(key, values)
    _check_placeholders(texts, matrix)
    return {
        cell: keys | {key: _filled(text, values, is_command=key in _COMMANDS) for key, text in texts.items()}
        for cell, values in cells.items()
    }


def _check_axis(key: str, values: list[Any]) -> None:
    if key in BUILT_IN:
        raise InputError(f"{{{key}}} is filled in by Inferwatch. Give this key another name.")
    if not re.fullmatch(_KEY, key):
        raise InputError(f"{key!r} is no name for a placeholder. Use letters, digits, dashes and underscores.")
    for word in (word for value in values for word in _arguments(value)):
        if not isinstance(word, str | int | float):
            raise wrong_value(key, "a list of texts or numbers, or of lists of a command's arguments", word)
        if taken := [each for each in BUILT_IN if f"{{{each}}}" in as_text(word)]:
            raise InputError(f"a value of {key} has {{{taken[0]}}}, but values stay text. Put it in the command.")


def _check_placeholders(texts: Mapping[str, str], matrix: Mapping[str, Any]) -> None:
    used = set()
    for key, text in texts.items():
        for found in _PLACEHOLDER.finditer(text):
            used.add(name := found[1])
            is_ours = matrix or (key in _COMMANDS and _looks_like_ours(found))
            if is_ours and name not in (*matrix, *BUILT_IN):
                raise InputError(
                    f"{key} has {{{name}}}, and no matrix has that key. {suggestion(name, [*matrix, *BUILT_IN])}"
                    f"Give its values, as in matrix = {{ {name} = [64, 256] }}, or correct it."
                    + ("" if matrix else " If the braces are another program's, put them in quotes.")
                )
    if unused := [key for key in matrix if key not in used]:
        raise InputError(f"matrix: {unused[0]} would change nothing. Put {{{unused[0]}}} in launch, or leave it out.")


def _looks_like_ours(found: re.Match[str]) -> bool:
    """Without a matrix, braces may be another program's, as in awk '{print}', xargs -I {x} or logs/{time}.log.

    They are taken for ours if they are unquoted, and are an option's whole value or nearly a built-in name.
    """
    before, after = found.string[: found.start()], found.string[found.end() :]
    is_value = re.search(r"\s-(?!I\s)[\w-]+(=|\s+)\Z", before) and not after[:1].strip()
    return not open_quote(before) and bool(is_value or get_close_matches(found[1], BUILT_IN, cutoff=0.85))


def _filled(text: str, values: Mapping[str, Any], *, is_command: bool) -> str:
    """In a command, a value is one argument whatever it holds, a list is several, and empty text is none."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        words = [as_text(word) for word in _arguments(values[found[1]])]
        if not is_command or not any(words):
            return " ".join(words)
        return quoted(words, open_quote(text[: found.start()]))

    return _PLACEHOLDER.sub(replacement, text)


def _arguments(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
