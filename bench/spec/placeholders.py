"""Puts values in place of the `{name}` placeholders of a shell command, so that the shell takes them as text."""

import re
import shlex
from collections.abc import Mapping, Sequence

CHECKOUT, COMMIT = "{checkout}", "{commit}"


def in_text(text: str, values: Mapping[str, str]) -> str:
    """`values` are by placeholder, with its braces."""
    return re.sub(r"\{\w+\}", lambda found: values.get(found[0], found[0]), text)


def in_command(command: str, values: Mapping[str, str]) -> str:
    """Each value is quoted to suit the quotes that its placeholder stands in. `${name}` is the shell's own."""

    def filled(found: re.Match[str]) -> str:
        return quoted([values[found[0]]], open_quote(command[: found.start()])) if found[0] in values else found[0]

    return re.sub(r"(?<!\$)\{\w+\}", filled, command)


def quoted(words: Sequence[str], quote: str) -> str:
    """Outside quotes, each word is an argument. Within the open `quote`, they are part of one."""
    if not quote:
        return shlex.join(words)
    text = " ".join(words)
    return text if shlex.quote(text) == text else f"{quote}{shlex.quote(text)}{quote}"


def open_quote(start: str) -> str:
    """The quotation mark that is still open at the end of the start of a shell command, if any."""
    rest = re.sub(r"""(?s)\A(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*""", "", start)
    return rest[0] if rest[:1] in ("'", '"') else ""
