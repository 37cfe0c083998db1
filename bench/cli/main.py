"""The command line: the list of commands, and their exit status.

A command's flags stand beside its function. It imports what is slow only when it runs, so that --help is instant.
"""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import bench
from bench.cli import bisect, compare, fleet, history, imports, run, serve, transcript
from bench.cli.choose import choose
from bench.cli.doctor import doctor
from bench.cli.help import GroupWithHeadings, Help
from bench.cli.options import Place, Serve, marked_as_text, with_place
from bench.cli.terminal import tell
from bench.cli.tools import generate, index, search
from bench.spec.errors import InputError, RunError
from storage.errors import StorageError

if TYPE_CHECKING:
    from bench.service.local_client import Render

Commands = dict[str, Callable[..., int | None]]

_TOOLS = "Tools"
COMMANDS: dict[str, Commands] = {
    "Everyday commands": {
        "serve": serve.serve,
        "run": run.run,
        "show": run.show,
        "doctor": doctor,
    },
    "Compare and decide": {
        "compare": compare.compare,
        "check": compare.check,
        "choose": choose,
        "bisect": bisect.bisect,
    },
    "History": {
        "report": history.report,
        "sql": history.sql,
        "import": imports.import_files,
        "export": history.export,
        "backup": history.backup,
        "prune": history.prune,
    },
    "Service and workers": {
        "tokens": serve.tokens,
        "health": serve.health,
        "credentials": fleet.credentials,
        "worker": fleet.worker,
        "workers": fleet.workers,
    },
    _TOOLS: {"generate": generate, "search": search, "index": index},
}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"inferwatch {bench.__version__}")
        raise typer.Exit


def _inferwatch(
    _place: Place,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="show the version")
    ] = False,
) -> None:
    """Continuous benchmarking for LLM inference.

    `inferwatch COMMAND --help` explains a command. Results go to standard output, and progress to standard error. Exit
    status: 0 success, 1 a failed run or check, 2 wrong input, 3 no verdict.

    Examples:
        inferwatch serve
        inferwatch run throughput --set url=localhost:8000
    """


def _transcript(_place: Place) -> None:
    """Compare, write and replay token-by-token transcripts.

    A transcript is a greedy output with the top log-probabilities at each token. Use it to find where and why two
    outputs diverge.

    Examples:
        inferwatch transcript compare chat.plain.json chat.speculative.json
    """


def build_app() -> typer.Typer:
    app = _group(_inferwatch, COMMANDS)
    actions: Commands = {"compare": transcript.compare, "write": transcript.write, "replay": transcript.replay}
    app.add_typer(_group(_transcript, {"Commands": actions}), name="transcript", rich_help_panel=_TOOLS)
    return app


def _group(callback: Callable[..., None], by_heading: dict[str, Commands]) -> typer.Typer:
    group = typer.Typer(
        cls=GroupWithHeadings,
        callback=with_place(callback),
        **Help.of(callback).for_typer(),
        add_completion=False,
        rich_markup_mode=None,  # plain text loads faster
        pretty_exceptions_enable=False,  # they would print local variables, which hold secrets
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for heading, commands in by_heading.items():
        for name, function in commands.items():
            group.command(name, rich_help_panel=heading, **Help.of(function).for_typer())(with_place(function))
    return group


def main(argv: Sequence[str] | None, serve: Serve, render: "Render") -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's text must not crash a terminal that only has ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        try:
            build_app()(
                marked_as_text(sys.argv[1:] if argv is None else argv), prog_name="inferwatch", obj=Place(serve, render)
            )
        finally:
            sys.stdout.flush()
    except SystemExit as ending:  # typer always ends with one
        # It turns a closed pipe, as after `| head`, into status 1.
        return 141 if isinstance(ending.__context__, BrokenPipeError) else int(ending.code or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain again at exit
        return 141
    except (InputError, RunError, StorageError, OSError) as error:
        tell(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return 0
