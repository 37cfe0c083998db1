"""settings.md: every suite's settings, metrics and raw records."""

import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from bench.spec.common import BaseSettings, ModelSettings, RunSettings
from bench.spec.registry import GROUP, load_suite
from bench.spec.servers import ServedSettings
from bench.spec.settings import Role, Setting, declared
from bench.spec.suite import JUDGES, Suite

from .markup import default_of, names, table, title, values_of
from .source import ROOT, field_comments

INTRODUCTION = """
Give a setting as `--set KEY=VALUE`, or under `settings` in [the config](config.md#benchmarks). A list is `1,2,4`. A
list that could be one number, such as `4,096` or `2,5`, is refused: write `4096` or `2.5`, or `"2, 5"` for two
values. [Suites](../suites.md) and [Load](../load.md) explain the methods.

A *series* is one metric over time, for the same work on the same hardware. A setting's role says how it affects that.
"""
METRICS = """
Headline metrics are in bold. A *share* is between 0 and 1. A metric's judge decides how it raises
[alerts](../alerts.md); without one, it raises none. A suite's *samples* (raw numbers) and *details* (JSON records) are
in the [SQL views](sql.md) of those names. Any suite may add a detail of the kind `conclusion`.
"""


def built_in_suites() -> list[Suite[Any]]:
    """Not plug-ins, which differ from one install to the next."""
    return list(map(load_suite, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]))


def roles_table() -> str:
    comments = field_comments(Role)
    return table(("Role", "Meaning"), ((role.value, comments[role.name]) for role in Role))


def judges_table() -> str:
    return table(("Judge", "For"), JUDGES.items())


def _settings_table(settings: Iterable[Setting]) -> str:
    rows = ((f"`{each.name}`", default_of(each), values_of(each), each.role, each.help) for each in settings)
    return table(("Setting", "Default", "Values", "Role", "Meaning"), rows)


def _suite(suite: Suite[Any]) -> Iterator[str]:
    where, base = ("on a server", ServedSettings) if suite.is_served else ("in process", RunSettings)
    common = declared(base)
    yield f"## {suite.name} on a server" if suite.is_served else f"## {suite.name}"
    yield suite.question
    yield (
        f"It also takes the settings of [every run](#every-run), and of "
        f"[every run {where}](#every-run-{where.replace(' ', '-')})."
    )
    yield _settings_table(each for name, each in declared(suite.settings).items() if each != common.get(name))
    rows = (
        (f"**`{m.name}`**" if m.headline else f"`{m.name}`", m.unit, m.better or "", m.judge or "", m.definition)
        for m in suite.metrics
    )
    yield table(("Metric", "Unit", "Better", "Judge", "Definition"), rows)
    yield f"Main samples: {names(suite.samples, 'and')}. Details: {names(suite.details, 'and')}."


def blocks() -> Iterator[str]:
    base = declared(BaseSettings)
    yield title("Settings and metrics", "the suites' declarations")
    yield from (INTRODUCTION, roles_table(), METRICS)
    yield from ("## Every run", _settings_table(base.values()))
    yield from ("## Every run in process", "Without `url` or `server`, Inferwatch loads the model itself.")
    yield _settings_table(declared(ModelSettings).values())
    yield "## Every run on a server"
    yield _settings_table(each for name, each in declared(ServedSettings).items() if name not in base)
    for suite in built_in_suites():
        for form in filter(None, (suite, suite.served)):
            yield from _suite(form)
