"""Writes docs/reference.md from the suites' declarations. A test fails when that file is out of date."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.spec.common import BaseSettings, ModelSettings, RunSettings
from bench.spec.environments import EnvironmentKeys
from bench.spec.needs import Needs
from bench.spec.registry import load_suite
from bench.spec.servers import Declaration
from bench.spec.settings import MAX_ITEMS, MAX_NUMBER, MAX_TEXT, Setting, as_text, declared
from bench.spec.suite import Suite

PATH = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
SUITES = ("throughput", "speculative", "lookahead", "retrieval", "numerics")

INTRODUCTION = f"""\
# Settings and metrics

`scripts/write_reference.py` writes this page from the suites' declarations. [Suites](suites.md) gives the methods,
and [Architecture](architecture.md#what-makes-a-series) the roles. Headline metrics are in bold. Unless a narrower
limit is given, a number is at most {MAX_NUMBER:,}, a list has {MAX_ITEMS} values, and text {MAX_TEXT:,} characters.
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def settings_table(settings: Iterable[Setting]) -> str:
    def row(setting: Setting) -> Sequence[str]:
        values = ", ".join(setting.choices)
        if setting.minimum is not None:
            values = f"{setting.minimum:,} " + ("or more" if setting.maximum is None else f"to {setting.maximum:,}")
        default = f"`{as_text(setting.default)}`" if setting.default not in ("", ()) else ""
        return f"`{setting.name}`", default, "list of " * setting.many + values, setting.role, setting.help

    return table(("Setting", "Default", "Values", "Role", "Meaning"), map(row, settings))


def suite_sections(suite: Suite[Any], title: str, common: dict[str, Setting]) -> Iterator[str]:
    yield f"## {title}\n\n{suite.question}\n"
    yield settings_table(each for name, each in declared(suite.settings).items() if each != common.get(name))
    rows = (
        (f"**`{m.name}`**" if m.headline else f"`{m.name}`", m.unit, m.better or "", m.judge or "", m.definition)
        for m in suite.metrics
    )
    yield table(("Metric", "Unit", "Better", "Judged as", "Definition"), rows)


def sections() -> Iterator[str]:
    base, in_process = declared(BaseSettings), declared(RunSettings)
    yield from (INTRODUCTION, "## Every run\n", settings_table(base.values()))
    yield from ("## Every run in process\n", settings_table(declared(ModelSettings).values()))
    for suite in map(load_suite, SUITES):
        yield from suite_sections(suite, suite.name, in_process)
        if suite.served:
            yield from suite_sections(suite.served, f"{suite.name} on a server", base)
    yield from ("## What a benchmark needs of a worker\n", settings_table(declared(Needs).values()))
    yield from ("## A server's declaration\n", settings_table(declared(Declaration).values()))
    yield from ("## An environment's declaration\n", settings_table(declared(EnvironmentKeys).values()))


def text() -> str:
    return "\n".join(sections())


if __name__ == "__main__":
    PATH.write_text(text())
