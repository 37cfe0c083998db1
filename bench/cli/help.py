"""Lays out `--help`: commands under headings, and each command's examples after its options."""

import inspect
from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

from typer.core import TyperGroup

EXAMPLES = "Examples:"


class Help(NamedTuple):
    """A command's docstring: a summary, any further paragraphs, and then `Examples:` with one command a line."""

    text: str
    examples: list[str]

    @classmethod
    def of(cls, function: Callable[..., object]) -> "Help":
        text, _, examples = (inspect.getdoc(function) or "").partition(f"\n\n{EXAMPLES}\n")
        return cls(text, [line.strip() for line in examples.splitlines()])

    def for_typer(self) -> dict[str, Any]:
        epilog = "\n  ".join([f"\b\n{EXAMPLES}", *self.examples])  # \b keeps a paragraph's line breaks
        return {"help": self.text, "short_help": self.text.partition("\n\n")[0], "epilog": epilog}


class GroupWithHeadings(TyperGroup):
    """Typer shows a command's `rich_help_panel` only through rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in groupby(self.commands, lambda name: heading_of(self.commands[name])):
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].short_help) for name in names])


def heading_of(command: object) -> str:
    return getattr(command, "rich_help_panel", None) or "Commands"
