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
from bench.cli.options import Place, Serve, marked_as_text, with_place
from bench.cli.terminal import tell
from bench.cli.tools import generate, index, search
from bench.spec.errors import InputError, RunError
from storage.errors import StorageError

if TYPE_CHECKING:
    from bench.service.local_client import Render

COMMANDS: dict[str, Callable[..., int | None]] = {
    "serve": serve.serve,
    "run": run.run,
    "show": run.show,
    "compare": compare.compare,
    "check": compare.check,
    "choose": choose,
    "bisect": bisect.bisect,
    "sql": history.sql,
    "report": history.report,
    "doctor": doctor,
    "import": imports.import_files,
    "export": history.export,
    "backup": history.backup,
    "prune": history.prune,
    "tokens": serve.tokens,
    "health": serve.health,
    "credentials": fleet.credentials,
    "worker": fleet.worker,
    "workers": fleet.workers,
    "generate": generate,
    "search": search,
    "index": index,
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
    """Continuous benchmarking for LLM inference."""


def _transcript(_place: Place) -> None:
    """Compare, write and replay identity transcripts."""


def build_app() -> typer.Typer:
    app = _group(_inferwatch, COMMANDS, "Exit status: 0 success, 1 a failed run or check, 2 wrong input, 3 no verdict.")
    actions: dict[str, Callable[..., int | None]] = {
        "compare": transcript.compare,
        "write": transcript.write,
        "replay": transcript.replay,
    }
    app.add_typer(_group(_transcript, actions), name="transcript")
    return app


def _group(
    callback: Callable[..., None], commands: dict[str, Callable[..., int | None]], epilog: str | None = None
) -> typer.Typer:
    group = typer.Typer(
        callback=with_place(callback),
        epilog=epilog,
        add_completion=False,
        rich_markup_mode=None,  # plain text loads faster
        pretty_exceptions_enable=False,  # they would print local variables, which hold secrets
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for name, function in commands.items():
        group.command(name, short_help=function.__doc__)(with_place(function))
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
