"""Writes docs/reference.md from the suites' declarations. A test fails when that file is out of date."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bench.spec.common import RunSettings
from bench.spec.registry import load_suite
from bench.spec.settings import Setting, as_text, declared

PATH = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
SUITES = ("throughput", "speculative", "lookahead", "retrieval", "numerics")

INTRODUCTION = """\
# Settings and metrics

`scripts/write_reference.py` writes this page from the suites' declarations. [Suites](suites.md) gives the methods,
and [Architecture](architecture.md#what-makes-a-series) the roles. Headline metrics are in bold.
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def settings_table(settings: Iterable[Setting]) -> str:
    def row(setting: Setting) -> Sequence[str]:
        values = ", ".join(setting.choices)
        if setting.minimum is not None:
            values = f"{setting.minimum:,} " + ("or more" if setting.maximum is None else f"to {setting.maximum:,}")
        default = f"`{as_text(setting.default)}`" if setting.default != "" else ""
        return f"`{setting.name}`", default, "list of " * setting.many + values, setting.role, setting.help

    return table(("Setting", "Default", "Values", "Role", "Meaning"), map(row, settings))


def sections() -> Iterator[str]:
    common = declared(RunSettings)
    yield from (INTRODUCTION, "## Every suite\n", settings_table(common.values()))
    for suite in map(load_suite, SUITES):
        yield f"## {suite.name}\n\n{suite.question}\n"
        yield settings_table(each for name, each in declared(suite.settings).items() if each != common.get(name))
        rows = (
            (f"**`{m.name}`**" if m.headline else f"`{m.name}`", m.unit, m.better or "", m.judge or "", m.definition)
            for m in suite.metrics
        )
        yield table(("Metric", "Unit", "Better", "Judged as", "Definition"), rows)


def text() -> str:
    return "\n".join(sections())


if __name__ == "__main__":
    PATH.write_text(text())
