"""Puts a choice into one sentence, which claims only what was shown."""

from collections.abc import Sequence

from bench.analysis.contrasts import Scale
from bench.experiments.choose.finding import Choice, Option
from bench.experiments.choose.frontier import Duels, leaders
from bench.spec.display import MAX_NAMED, SHARE, count


def in_one_sentence(found: Choice, duels: Duels) -> str:
    if not found.measured:
        return "No option could be measured."
    options = found.options
    frontier = [place for place, each in enumerate(options) if each.on_frontier]
    sound = [place for place in frontier if not options[place].flaws()]
    is_whole = not any(options[place].error for place in frontier)
    test = "every check" if is_whole else "every benchmark"
    if len(found.measured) == 1:
        main = f"Only {_described(found, frontier[0])} could be measured"
    elif len(frontier) == 1:
        main = f"The best option is {_described(found, frontier[0])}, which is as good as any other in every figure"
    elif len(sound) == 1:
        main = f"Of the options on the frontier, only {_described(found, sound[0])} passes {test}"
    else:
        among = f"Of the options that pass {test}" if sound and sound != frontier else "On the frontier"
        main = f"{among}, {_listed(_leads(found, sound or frontier, duels), ', and ')}"
    by_flaw: dict[str, list[str]] = {}
    for each in options:
        if flaw := _flaw(each):
            by_flaw.setdefault(flaw, []).append(each.name)
    flaws = (f"{_listed(names)} {flaw}" for flaw, names in by_flaw.items())
    has_quality = any(figure.kind == "quality" for figure in found.figures)
    return "; ".join([main, *flaws, *([] if has_quality else ["their quality was not compared"])]) + "."


def _leads(found: Choice, among: Sequence[int], duels: Duels) -> list[str]:
    """Who leads in each figure of the picture, and in cost. Figures with the same leader share a clause."""
    costs = [place for place, figure in enumerate(found.figures) if figure.kind == "cost"]
    clauses: dict[str, list[str]] = {}
    for place in dict.fromkeys([*found.axes, *costs[-1:]]):
        start, end = _lead(found, among, duels, place)
        clauses.setdefault(start, []).append(end)
    return [f"{start} {_listed(ends)}" for start, ends in clauses.items()] or ["no figure tells the options apart"]


def _lead(found: Choice, among: Sequence[int], duels: Duels, place: int) -> tuple[str, str]:
    """The start of a clause, and its end."""
    figure, own = found.figures[place], {each: found.options[each].results[place] for each in among}
    scale = Scale(-1 if figure.better == "higher" else 1, found.margin, figure.unit == SHARE)
    values = {each: value for each in among if (value := own[each].value) is not None}
    if len(values) < 2:
        return "too few have a known", figure.in_a_sentence
    best = sorted(leaders(values, duels, place), key=lambda each: scale.sign * values[each])
    first, second, *_ = [*best, *sorted(values.keys() - best, key=lambda each: scale.sign * values[each])]
    if close := [each for each in best[1:] if not scale.is_worse(values[first], values[each] - values[first])]:
        tied = [first, *close]
        names = _listed([found.options[each].name for each in tied])
        amounts = _listed([*(own[each].figure() for each in tied[:-1]), own[tied[-1]].amount()])
        lead = "lead, with" if len(tied) < len(values) else "show"
        return f"{names} {lead} no clear difference in", f"{figure.in_a_sentence} ({amounts})"
    has = "has" if len(best) == 1 else "seems, without proof, to have"
    against = f"{own[first].amount()}, against {own[second].figure()} for {found.options[second].name}"
    superlative = "lowest" if figure.better == "lower" else "highest"
    return f"{found.options[first].name} {has}", f"the {superlative} {figure.in_a_sentence} ({against})"


def _described(found: Choice, option: int) -> str:
    own = found.options[option]
    figures = (own.results[place] for place in found.axes)
    values = ", ".join(f"{each.in_a_sentence} {each.amount()}" for each in figures if each.value is not None)
    return f"{own.name} ({values})" if values else own.name


def _flaw(option: Option) -> str:
    if not option.results:
        return "could not be measured"
    if option.failed_checks and option.on_frontier:
        return f"failed the check {_listed(list(option.failed_checks))}"
    return "could not be measured in full" if option.error and option.on_frontier else ""


def _listed(parts: Sequence[str], last: str = " and ") -> str:
    if len(parts) > MAX_NAMED:
        parts = [*parts[: MAX_NAMED - 1], count(len(parts) - MAX_NAMED + 1, "other")]
    return last.join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
