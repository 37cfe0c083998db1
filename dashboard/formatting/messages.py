"""Messages that were written for the terminal, with the labels that the pages show in place of names and flags."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache

from bench.spec.errors import InputError
from bench.spec.registry import load_suite, usable_suites
from bench.spec.settings import declared
from dashboard.formatting import words
from storage.records import Run

# The field of an experiment's form that stands for each option of the commands.
_FIELDS = {
    "--baseline": "Baseline",
    "--candidate": "Candidate",
    "--option": "Option",
    "--good": "Good revision",
    "--bad": "Bad revision",
    "--set": "Settings",
    "--margin": "Margin",
    "--metric": "Metrics",
    "--max-pairs": "Most pairs",
    "--max-runs": "Most runs",
    "--max-rounds": "Most rounds",
    "--max-time": "Time limit",
}
# Others' words and commands: a quotation, a log, a library's exception, and a command to type.
_VERBATIM = r"""(?<!\w)'[^']*'|"[^"]*"|“[^”]*”|Its log ends:(?s:.*)|\w+(?:Error|Exception): .*|\binferwatch [a-z].*"""


def with_labels(message: str, labels: Mapping[str, str]) -> str:
    """What it quotes stays as it is, and so does a name that is part of a path or a flag."""
    in_points = {key.replace("_", " "): label for key, label in labels.items() if "_" in key}  # as in "n draft 8"
    points = "|".join(map(re.escape, in_points)) or "(?!)"

    def relabel(found: re.Match[str]) -> str:
        word = found[0]
        return in_points.get(word) or (word if labels.get(word, word) == word else words.capital(labels[word]))

    return re.sub(rf"{_VERBATIM}|--set \S+|(?:{points})(?= -?\d)|[\w/-]+(\.[\w/-]+)*", relabel, message)


def of_settings(message: str, names: Collection[str]) -> str:
    """What is wrong with the fields of New run."""
    message = re.sub(r"\b([Ss]et \w+)=(?=\w)", r"\1 to ", message)
    message = re.sub(r"\b([Ll]eave (?:it|them|one)) out\b", r"\1 empty", message)
    return words.capital(with_labels(message, _labels(names)))


def of_run(message: str, run: Run) -> str:
    """A run's finding, warning, error or alert."""
    return with_labels(message, _metrics(run) | _labels(run.settings))


def of_fields(message: str) -> str:
    """What is wrong with the fields of an experiment's form. Settings keep the names by which they are typed there."""
    without_example = re.sub(r", as in --[^,.]*", "", message)
    return re.sub(rf"{_VERBATIM}|(?<![\w'])--[a-z-]+", lambda each: _FIELDS.get(each[0], each[0]), without_example)


def of_experiment(message: str, run: Run | None = None) -> str:
    """A part of its finding. `run` declares its metrics. A variant keeps its name, which is KEY=VALUE as typed."""
    labels = _built_in() | (_metrics(run) if run else {})
    typed = re.findall(r"\w+(?==)", message)
    return of_fields(with_labels(message, {name: label for name, label in labels.items() if name not in typed}))


def _labels(names: Collection[str]) -> dict[str, str]:
    return {name: words.name(name) for name in names}


def _metrics(run: Run) -> dict[str, str]:
    with suppress(InputError):  # its suite is no longer installed, or it is of a plain CSV file
        return {each.name: each.label for each in load_suite(run.suite, run.settings).metrics if "_" in each.name}
    return {}


@cache
def _built_in() -> dict[str, str]:
    """The settings of every suite, apart from those whose names may be plain words."""
    forms = (form for suite in usable_suites().values() for form in (suite, suite.served) if form)
    return _labels([name for form in forms for name in declared(form.settings) if "_" in name])
