"""The runs of all options on one benchmark: their figures, and how any two options compare in those."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, geometric_mean

from bench.analysis.contrasts import Contrast, Scale
from bench.experiments.choose.finding import Figure, Kind
from bench.experiments.choose.frontier import AS_GOOD, Duel
from bench.experiments.compare import judging, rows
from bench.experiments.compare.finding import Row
from bench.experiments.compare.gate import Gate
from bench.experiments.compare.pairing import Pairs, with_short_tails
from bench.experiments.compare.request import DEFAULT_METRICS
from bench.experiments.compare.rows import Key
from bench.experiments.strategy import Measured
from bench.history.highest_load import capacities, cost_per_million, hourly_price
from bench.measure.intervals import mean, paired_ratio, proportion
from bench.spec.suite import Metric
from storage.records import Result, Verdict

COST = Metric(
    "cost_per_million_tokens",
    "Cost of a million output tokens",
    "",  # the config's currency
    "lower",
    "timing",
    "The hourly price over the output tokens at the highest load that held, as in a report.",
    headline=True,
)


@dataclass(frozen=True)
class Turn:
    """A run that succeeded."""

    measured: Measured
    round: int
    start: int  # runs with the same number used one start of their server


def gate_for(metrics: Collection[Metric], gate: Gate) -> Gate:
    """A benchmark that has none of the chosen metrics is judged by its usual ones. Its cost always counts."""
    names = {DEFAULT_METRICS, *(metric.name for metric in metrics)} - {COST.name}
    chosen = {name: margin for name, margin in gate.chosen.items() if name in names} or {DEFAULT_METRICS: None}
    has_cost = any(metric.name == COST.name for metric in metrics)
    return Gate(gate.margin, chosen | ({COST.name: gate.chosen.get(COST.name)} if has_cost else {}))


def is_timed(metrics: Collection[Metric], gate: Gate) -> bool:
    """Whether a verdict needs several runs. Outputs are the same each time, so they need one."""
    roles = gate_for(metrics, gate).roles(metrics)
    return any(judging.varies(metric) and roles.get(metric.name) == "required" for metric in metrics)


class Contest:
    def __init__(
        self,
        benchmark: str,
        turns: Mapping[int, Sequence[Turn]],
        gate: Gate,
        prices: Mapping[str, float],
        currency: str,
    ) -> None:
        """`turns` are by option. Only those that have any are given."""
        self._benchmark, self._turns = benchmark, turns
        firsts = [own[0].measured for own in turns.values()]
        # A pinned metric is about an option's own past, and says nothing of the others.
        self._metrics = {name: each for name, each in rows.metrics_of(firsts).items() if not each.pinned}
        ignored = {name for one, other in combinations(firsts, 2) for name in rows.varied(one.run, other.run)}
        self._sides = {
            option: [self._side(turn.measured, ignored, prices) for turn in own] for option, own in turns.items()
        }
        known = dict.fromkeys(
            key for own in self._sides.values() for side in own for key in side if side[key].value is not None
        )
        if any(name == COST.name for name, _ in known):
            self._metrics[COST.name] = replace(COST, unit=currency)
        self._gate = gate_for(self._metrics.values(), gate)
        roles = self._gate.roles(self._metrics.values())
        self.keys = [key for name in roles if roles[name] != "other" for key in known if key[0] == name]
        self.keys = [key for key in self.keys if self._is_figure(key)]

    def figures(self, option: int) -> list[Figure]:
        return [self._figure(option, key) for key in self.keys]

    def metrics(self) -> list[Metric]:
        """The declaration of each figure."""
        return [self._metrics[name] for name, _ in self.keys]

    def duel(self, baseline: int, candidate: int, alpha: float) -> Duel:
        """The two are paired by round, and judged as `compare` would judge them."""
        pairs, others = Pairs(), {turn.round: (turn, side) for turn, side in self._of(candidate)}
        for turn, side in self._of(baseline):
            if turn.round in others:
                other, other_side = others[turn.round]
                is_disturbed = turn.measured.run.disturbed or other.measured.run.disturbed
                pairs.add((side, other_side), is_disturbed=is_disturbed, starts=(turn.start, other.start))
        if not pairs.all:
            return Duel(["inconclusive"] * len(self.keys), is_ruled_out=bool(self.keys))

        def contrast(metric: Metric, key: Key, scale: Scale, share: float) -> Contrast:
            """To be as good takes a pass in every figure, so those tests need not share alpha (Berger, 1982)."""
            found = pairs.contrast(metric, key, scale, share)
            if found.verdict == "inconclusive" and key in self.keys and metric.guard != "errors":
                alone = pairs.contrast(metric, key, scale, alpha / (len(self._turns) - 1))
                return replace(found, verdict="no worse") if alone.verdict in AS_GOOD else found
            return found

        judged = judging.judge(self._gate, self._metrics, pairs.all, contrast, alpha)
        found = {(row.metric, row.at): row for row in judged.rows}
        verdicts = [self._verdict(found.get(key), baseline, candidate) for key in self.keys]
        is_lacking = any(
            verdict == "inconclusive"
            and not (judging.varies(metric) and any(judging.has_both(p, key) for p in pairs.all))
            for verdict, key, metric in zip(verdicts, self.keys, self.metrics(), strict=True)
        )
        # Guards are no figures, but one that is worse or looks so speaks against the candidate all the same.
        counted = {row.verdict for row in judged.rows if row.counts}
        return Duel(verdicts, is_doubted="inconclusive" in counted, is_ruled_out=is_lacking or "worse" in counted)

    def _of(self, option: int) -> Iterator[tuple[Turn, dict[Key, Result]]]:
        return zip(self._turns.get(option, ()), self._sides.get(option, ()), strict=True)

    def _side(self, measured: Measured, ignored: set[str], prices: Mapping[str, float]) -> dict[Key, Result]:
        results = list(with_short_tails(measured, self._metrics).results)
        if price := hourly_price(measured.run, prices):
            results += (
                Result(COST.name, cost_per_million(price, each.speed.value if each.speed else None), params=each.shape)
                for each in capacities(measured.results)
            )
        return rows.keyed(measured.run, results, ignored)

    def _is_figure(self, key: Key) -> bool:
        """Headlines are, and chosen metrics. Errors are left out if no option had any."""
        metric = self._metrics[key[0]]
        if metric.name in self._gate.chosen:
            return True
        values = {side[key].value for own in self._sides.values() for side in own if key in side}
        is_flawless = metric.guard == "errors" and values <= {None, 1.0 if metric.better == "higher" else 0.0}
        return metric.headline and not is_flawless

    def _figure(self, option: int, key: Key) -> Figure:
        metric = self._metrics[key[0]]
        unknown = Figure(self._benchmark, *key, metric.label, metric.unit, metric.better, _kind(metric))
        known = [(turn, side[key]) for turn, side in self._of(option) if key in side and side[key].value is not None]
        if not known:
            return unknown
        if not judging.varies(metric) or len(known) == 1:
            turn, result = known[0]
            is_timing = unknown.kind in ("speed", "cost")  # whose own interval does not cover another start
            low, high = (None, None) if is_timing else (result.ci_low, result.ci_high)
            disturbed = is_timing and turn.measured.run.disturbed
            return replace(unknown, value=result.value, ci_low=low, ci_high=high, runs=1, disturbed=disturbed)
        is_spoilt = [unknown.kind in ("speed", "cost") and turn.measured.run.disturbed for turn, _ in known]
        quiet = [each for each, spoilt in zip(known, is_spoilt, strict=True) if not spoilt]
        used = quiet if len({turn.start for turn, _ in quiet}) > 1 else known
        value, low, high = _over_starts(metric, used)
        return replace(unknown, value=value, ci_low=low, ci_high=high, runs=len(used), disturbed=len(used) > len(quiet))

    def _verdict(self, row: Row | None, baseline: int, candidate: int) -> Verdict:
        """Outputs that are surely worse are never called as good, however little worse they are."""
        if not row or judging.varies(metric := self._metrics[row.metric]) or row.verdict in ("worse", "better"):
            return row.verdict if row else "inconclusive"
        old, new = (self._figure(each, (row.metric, row.at)) for each in (baseline, candidate))
        (_, old_worst), (new_best, _) = (metric.turned_interval(each.ci_low, each.ci_high) for each in (old, new))
        least_loss, _ = metric.turned_interval(row.change_low, row.change_high)
        are_apart = old_worst is not None and new_best is not None and new_best > old_worst
        return "worse" if are_apart or (least_loss or 0) > 0 else row.verdict


def _kind(metric: Metric) -> Kind:
    if metric.name == COST.name:
        return "cost"
    if metric.against in ("itself", "other references"):
        return "own"
    if not judging.varies(metric) or metric.is_of_outputs:
        return "quality" if metric.is_quality else "other"
    return "errors" if metric.guard == "errors" else "speed"


def _over_starts(
    metric: Metric, known: Sequence[tuple[Turn, Result]]
) -> tuple[float | None, float | None, float | None]:
    """The mean and its interval. Runs that share a start count as one."""
    by_start = defaultdict(list)
    for turn, result in known:
        by_start[turn.start].append(result.value or 0.0)
    if not metric.is_share and all(value > 0 for own in by_start.values() for value in own):
        means = [geometric_mean(own) for own in by_start.values()]
        return paired_ratio(means, [1.0] * len(means))[:3]
    means = [fmean(own) for own in by_start.values()]
    value, low, high, _ = mean(means)
    if low is None or high is None:  # runs that all agree, as on no errors, still leave room for doubt
        requests = sum(result.n or 0 for _, result in known) if metric.guard == "errors" else 0
        return proportion(means, requests)[:3] if requests else (value, None, None)
    return value, max(low, 0.0) if min(means) >= 0 else low, min(high, 1.0) if metric.is_share else high
