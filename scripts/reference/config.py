"""config.md: every key of inferwatch.toml, and the files of the data directory."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields, is_dataclass
from datetime import timedelta

from bench.config.benchmarks import BenchmarkKeys
from bench.config.data_dir import CONTENTS
from bench.config.keys import ConfigKeys
from bench.config.server_matrix import variants_of
from bench.spec.environments import Environment, EnvironmentKeys
from bench.spec.needs import Needs
from bench.spec.servers import Declaration
from bench.spec.settings import declared

from .markup import default_of, fenced, table, title, values_of
from .source import doc, field_comments

EXAMPLE = """\
timezone = "Europe/Berlin"

[servers.staging]
url = "http://gpu1:8000"

[benchmarks.chat]
suite = "throughput"
schedule = "0 2 * * 1-5"
settings = { server = "staging", concurrency = [1, 8], max_ttft_ms = 500 }"""
_SECTIONS = ("environments", "servers", "declared")  # each has a heading of its own


def _default(value: object) -> str:
    if isinstance(value, timedelta):
        seconds = int(value.total_seconds())
        value = f"{seconds // 3600}h" if seconds % 3600 == 0 else f"{seconds}s"
    return "" if value in (MISSING, None, "", ()) else f"`{json.dumps(value)}`"


def _keys(cls: type, prefix: str = "") -> Iterator[Sequence[str]]:
    comments = field_comments(cls)
    for each in fields(cls):
        if isinstance(inner := each.default_factory, type) and is_dataclass(inner):
            yield from _keys(inner, f"{each.name}.")
        elif each.name not in _SECTIONS:
            yield f"`{prefix}{each.metadata.get('alias', each.name)}`", _default(each.default), comments[each.name]


def _settings(cls: type, *more: Sequence[str]) -> str:
    rows = ((f"`{name}`", default_of(each), values_of(each), each.help) for name, each in declared(cls).items())
    return table(("Key", "Default", "Values", "Meaning"), (*rows, *more))


def blocks() -> Iterator[str]:
    header = ("Key", "Default", "Meaning")
    yield title("The config file", "the declarations of its keys")
    yield (
        "The config is `inferwatch.toml` in [the data directory](#the-data-directory), or the file that `--config` "
        "names. Relative paths start from its folder. The service picks up a change within seconds, and keeps the "
        "previous config if the new one has a mistake. [Configuration](../configuration.md) explains the ideas."
    )
    yield fenced("toml", EXAMPLE)
    yield from ("## Top level", 'A time is written as `"90s"`, `"30m"` or `"2h"`.', table(header, _keys(ConfigKeys)))
    yield from ("## Benchmarks", "A `[benchmarks.NAME]` table is a suite with [settings](settings.md), and a schedule.")
    yield table(header, _keys(BenchmarkKeys))
    yield "## Needs"
    yield (
        'A benchmark\'s `needs` choose its worker, as in `needs = { gpu = "H100", tags = ["quiet"] }`. On the command '
        "line, they are `--needs gpu=H100` and `--worker NAME`."
    )
    yield _settings(Needs)
    yield "## Servers"
    yield (
        "A `[servers.NAME]` table declares a server, which a run chooses with the setting `server`. It keeps its "
        "trends when its address changes. Its limits also bind a run that gives its address as `url`."
    )
    yield from (_settings(Declaration), doc(variants_of))
    yield "## Environments"
    yield (
        "An `[environments.NAME]` table declares software to measure, which a run chooses with the setting "
        "`environment`. Every key is optional. For a run on a server, it applies to the server's `launch` command."
    )
    yield _settings(EnvironmentKeys, ("`variables`", "", "", field_comments(Environment)["variables"]))
    yield (
        "`{checkout}` is the folder of the revision's build, or without `build` the checkout itself. `{commit}` is its "
        "full hash, or a release's name. Both work in `build`, `python` and `variables`, and in a server's `launch` "
        "and `stop`. They need no quotes."
    )
    yield "## The data directory"
    yield (
        "It is `--home`, else `INFERWATCH_HOME`, else the user's data folder (`~/.local/share/inferwatch` on Linux). "
        "Only its owner can read it. Keep it on a local disk, since it relies on file locks."
    )
    yield table(("File", "Holds"), ((f"`{name}`", text) for name, text in CONTENTS.items()))
