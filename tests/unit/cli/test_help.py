import shlex

import pytest
from typer.main import get_command

from bench.cli.help import Help
from bench.cli.main import build_app, main
from bench.cli.options import marked_as_text, pairs
from bench.spec.registry import load_suite

PROGRAM = get_command(build_app())


def commands(command=PROGRAM, name="inferwatch"):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {word}")


COMMANDS = dict(commands())
EXAMPLES = [line for each in COMMANDS.values() for line in Help.of(each.callback).examples]


def parsed(line):
    """The options of the command that the line names. It is not run."""
    name = max((name for name in COMMANDS if f"{line} ".startswith(f"{name} ")), key=len)
    assert not hasattr(COMMANDS[name], "commands"), "it names no command"
    return COMMANDS[name].make_context(name, marked_as_text(shlex.split(line.removeprefix(name)))).params


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_an_example_of_its_command(name, capsys):
    assert main([*name.split()[1:], "--help"], None, None) == 0
    examples = capsys.readouterr().out.partition("Examples:\n")[2].splitlines()
    assert examples
    assert all(line.strip().startswith(name) for line in examples)


@pytest.mark.parametrize("line", EXAMPLES)
def test_an_example_parses(line):
    options = parsed(line)
    if line.startswith("inferwatch run "):
        assert load_suite(options["target"]).parse(pairs("--set", options["settings"]))


def test_every_option_and_argument_has_help():
    assert not [(name, each.name) for name, command in COMMANDS.items() for each in command.params if not each.help]


def test_the_everyday_commands_come_first(capsys):
    main(["--help"], None, None)
    text = capsys.readouterr().out
    places = [
        text.index(each) for each in ("Everyday commands:", "\n  serve ", "History:", "Tools:", "\n  transcript ")
    ]
    assert places == sorted(places)
