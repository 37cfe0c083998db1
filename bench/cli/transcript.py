"""The actions of `transcript`."""

from pathlib import Path
from typing import Annotated

from bench.cli.options import Json, Place, Settings, argument, option


def compare(
    _place: Place,
    sources: Annotated[
        list[str], argument("SOURCE", "two files, or a folder and the names of two arms; the plain one first")
    ],
    margin: Annotated[
        float,
        option(metavar="NATS", help="the largest gap in log-probability that counts as a near tie (default: 0.5)"),
    ] = 0.5,
    as_json: Json = False,
) -> int:
    """Show where two transcripts diverge, and whether it is a near tie.

    Exit status: 1 if any divergence is `unexplained` (over the margin), else 3 if any is `undetermined`, else 0.

    `--json` prints a list. Each pair has `prompt_id`, `arms`, `verdict`, `tokens_compared` and `max_logprob_drift`, and
    where it diverges, the `step`.

    Examples:
        inferwatch transcript compare chat.plain.json chat.speculative.json
        inferwatch transcript compare transcripts plain speculative --margin 0.25
    """
    from bench.cli.tools.transcripts import compare_files

    return compare_files(sources, margin, as_json=as_json)


def write(
    place: Place,
    run: Annotated[str, argument("RUN", "a run's id")],
    folder: Annotated[str, argument("FOLDER", "where to write the files")],
) -> None:
    """Save the transcripts of a `speculative` or `numerics` run as files.

    It overwrites nothing.

    Examples:
        inferwatch transcript write 20260331-020000-a1b2c3 transcripts
    """
    from bench.cli.tools.transcripts import write_files

    write_files(place.client(), run, folder)


def replay(
    place: Place,
    file: Annotated[str, argument("FILE", "a transcript")],
    step: Annotated[int, argument("STEP", "the token's position, counted from 0; at least 1")],
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Recompute one step at several batch sizes, and show the top candidates.

    Set `model`, or the `url` of a llama.cpp server, whose slot 0 is used. `batch_sizes` are the numbers of tokens in
    the last forward pass. It waits for any run on its device or server.

    `--json` prints the transcript's `step`, `token` and `top`, and `replays`, each with `batch_size`, `token` and
    `top`.

    Examples:
        inferwatch transcript replay chat.plain.json 17 --set url=localhost:8080 --set batch_sizes=1,2,8
    """
    from bench.cli.tools.replaying import replay_step

    replay_step(place.this_machine("transcript replay").config(), Path(file), step, settings, as_json=as_json)
