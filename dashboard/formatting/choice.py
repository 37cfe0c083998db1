"""The table and the notes of a choice, for its page and for the dashboard."""

from markupsafe import Markup

from bench.experiments.choose.finding import MAX_ACROSS, Choice, Figure, Option
from dashboard.formatting import markup, messages


def options_table(found: Choice) -> Markup:
    names = (
        markup.over(
            each.heading,
            "; ".join(filter(None, (messages.of_experiment(found.where(each)), f"{each.better} is better"))),
        )
        for each in found.figures
    )
    rows = [
        ["Option", "Standing", *names],
        *([each.name, _standing(each), *map(_cell, each.results)] for each in found.measured),
    ]
    header, *body = rows if len(found.measured) > MAX_ACROSS else zip(*rows, strict=True)
    return markup.table(header, body) if found.measured else Markup()


def notes(found: Choice) -> Markup:
    rows = [(markup.tag("stopped early", "red"), found.error)] if found.error and found.measured else []
    rows += ((markup.tag("failed", "red"), each) for each in found.problems())
    rows += ((markup.tag("warning", "orange"), each) for each in found.warnings)
    rows = [(tag, messages.of_experiment(text)) for tag, text in rows]
    return markup.table((), rows, even=True, first="8rem") if rows else Markup()


def _standing(option: Option) -> Markup:
    flaws = (markup.tag(each, "red") for each in option.flaws())
    return markup.joined([markup.tag(option.standing(), "blue" if option.on_frontier else "gray"), *flaws], " ")


def _cell(figure: Figure) -> Markup:
    flag = markup.tag("disturbed", "orange") if figure.disturbed else ""
    return markup.over(markup.joined([figure.figure(), flag], " "), figure.bounds())
