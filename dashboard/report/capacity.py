"""The table of what load each setup takes, and what its tokens cost."""

from collections.abc import Sequence

from markupsafe import Markup

from bench.config.load import Config
from bench.history.highest_load import Capacity, capacities, cost_per_million, hourly_price
from bench.spec.display import interval, number
from dashboard.formatting import markup, words
from storage.database import Database
from storage.queries import history
from storage.records import Run


def capacity_table(
    db: Database, named: Sequence[tuple[str, Run]], config: Config, price: float | None
) -> Markup | None:
    """`price` is for every run. Without it, each has the config's, if any."""
    rows = []
    for label, run in named:
        is_ours = run.suite == "throughput" and run.origin != "import"  # another tool's run is one load of a sweep
        results = [result for _, result in history.results(db, run.run_id)] if is_ours else []
        for each in capacities(results):
            setup = markup.over(label, " · ".join(filter(None, (words.setup(run), words.point(each.shape)))))
            flag = markup.tag("disturbed", "orange") if run.disturbed else ""
            speed = each.speed and markup.over(
                number(each.speed.value), interval(each.speed.ci_low, each.speed.ci_high)
            )
            rows.append(
                [
                    setup,
                    _limits(each),
                    _load(each),
                    markup.joined([speed or "", flag], " "),
                    _cost(each, price or hourly_price(run, config.prices)),
                ]
            )
    header = [
        "Setup",
        "Latency limits",
        "Highest load",
        "Output tokens/s",
        f"{config.currency} per million output tokens",
    ]
    columns = 5 if any(row[4] for row in rows) else 4
    return markup.table(header[:columns], (row[:columns] for row in rows)) if rows else None


def _limits(capacity: Capacity) -> str:
    limits = dict(capacity.limits)
    share = limits.pop("min_within_limits", None)
    text = "\n".join(words.point({name: value}) for name, value in limits.items())
    return (
        markup.over(text, f"for {100 * float(share):g}% of the requests")
        if share is not None and limits
        else markup.quiet("None set")
    )


def _load(capacity: Capacity) -> str:
    if not capacity.load:
        return markup.tag("none within the limits", "red")
    ((axis, value),) = capacity.load.items()
    found = capacity.searched
    notes = (
        interval(found.ci_low, found.ci_high) if found else "",
        "" if capacity.limits else "the fastest that was tried",
        "it may take more" if capacity.is_top_of_sweep else "",
    )
    load = f"{number(float(value))} requests/s" if axis == "rate" else f"{value} at once"
    return markup.over(load, "; ".join(filter(None, notes)))


def _cost(capacity: Capacity, price: float | None) -> str:
    if not price or not (speed := capacity.speed):
        return ""
    low, high = (cost_per_million(price, each) for each in (speed.ci_high, speed.ci_low))
    return markup.over(
        number(cost_per_million(price, speed.value)),
        ", ".join(filter(None, (interval(low, high), f"at {price:g} an hour"))),
    )
