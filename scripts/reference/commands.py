"""commands.md: what `--help` says of every command."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from typer.main import get_command

from bench.cli.help import EXAMPLES, Help, heading_of
from bench.cli.main import build_app

from .markup import fenced, table, title
from .source import doc


def _spelling(parameter: Any, context: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar) + ("..." if parameter.nargs == -1 else "")
    return str(parameter.get_help_record(context)[0])


def _parameters(command: Any, left_out: Collection[str] = ()) -> str:
    context = command.context_class(command)
    rows = [
        (
            f"`{_spelling(each, context)}`",
            each.help + (" (required)" if each.required and each.opts[0][0] == "-" else ""),
        )
        for each in command.params
        if each.name not in left_out
    ]
    return table(("Argument or option", "Meaning"), rows) if rows else ""


def _described(command: Any) -> Iterator[str]:
    yield doc(command.callback).partition(EXAMPLES)[0]
    yield fenced("sh", *Help.of(command.callback).examples)


def _command(name: str, command: Any, shared: Collection[str]) -> Iterator[str]:
    yield f"{'###' if ' ' in name else '##'} {name}"
    yield from _described(command)
    yield _parameters(command, shared)
    for word, each in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", each, shared)


def blocks() -> Iterator[str]:
    program: Any = get_command(build_app())
    yield title("Commands", "the commands' `--help`")
    yield from _described(program)
    yield "In a clone, `python3 run.py ARGS` runs `inferwatch ARGS`."
    yield "[Settings and metrics](settings.md) lists what `--set` takes."
    groups = groupby(program.commands, lambda name: heading_of(program.commands[name]))
    yield table(("Group", "Commands"), ((group, ", ".join(f"[{n}](#{n})" for n in each)) for group, each in groups))
    yield "`--home`, `--config` and `--service` may stand before or after a command's name."
    yield _parameters(program)
    for name, command in program.commands.items():
        yield from _command(name, command, [each.name for each in program.params])
