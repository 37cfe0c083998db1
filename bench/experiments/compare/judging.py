"""From the results of both sides to a row for each, and the overall verdict. Live and stored runs share this."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from bench.analysis import outputs
from bench.analysis.contrasts import ALPHA, TOO_FEW, Contrast, Scale, of_difference, overall
from bench.analysis.distances import Distance
from bench.analysis.shifts import Observation
from bench.experiments.compare.finding import Comparison, Row
from bench.experiments.compare.gate import Gate, Role
from bench.experiments.compare.rows import Key, Pair
from bench.experiments.measured import is_short
from bench.measure.verdicts import cases_for_verdict, roughly
from bench.spec.display import count
from bench.spec.suite import Metric
from storage.records import Result, Verdict

OTHERS_SHARE = 0.2  # of ALPHA, for the metrics that do not count
ERRORS_WEIGHT = 2  # errors get this many shares of ALPHA, since an exact test on a few failures spends little of it
TAIL_COLLAPSE = 2.0  # three times as long
FAR_WORSE = 0.5  # a live comparison goes on while a guard could be worse by this much

TOO_NOISY = "too noisy for so few runs"
NOT_MEASURED = "not measured"
OTHER_REFERENCES = "the two sides have different references, so give both the same"
WITH_ITSELF = "each side against itself, not against the other"
NOT_COUNTED = "shown for information only"
_SEE_FIDELITY = (
    "A figure against itself shows how well each side repeats its own outputs. It does not show that the two are one "
    "model. The fidelity suite measures that."
)

# Judges a metric that varies from run to run, at a point. The last argument is its alpha.
JudgeVarying = Callable[[Metric, Key, Scale, float], Contrast]


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    rows: list[Row]
    not_judged: dict[str, list[str]]
    unsettled: list[Verdict]  # the verdicts of the rows that more runs could settle, and that are worth waiting for

    def applied_to(self, found: Comparison) -> Comparison:
        notes = [_SEE_FIDELITY] if any(row.reason.startswith(WITH_ITSELF) for row in self.rows) else []
        warnings = list(dict.fromkeys([*found.warnings, *notes]))
        return replace(found, verdict=self.verdict, rows=self.rows, not_judged=self.not_judged, warnings=warnings)


def varies(metric: Metric) -> bool:
    return metric.judge in ("timing", None)


def judge(
    gate: Gate, metrics: Mapping[str, Metric], pairs: Sequence[Pair], varying: JudgeVarying, alpha: float
) -> Judged:
    """`alpha` is what this look may spend. Outputs are tested only once, and so are the metrics that do not count."""
    roles, order = gate.roles(metrics.values()), list(metrics)
    found = dict.fromkeys(key for pair in pairs for side in pair for key in side if key[0] in roles)
    keys = sorted(found, key=lambda key: order.index(key[0]))
    if not any(roles[name] == "required" for name, _ in keys):  # a search for the capacity measures little else
        roles |= {name: "required" for name, _ in keys if roles[name] == "guard" and metrics[name].guard == "capacity"}
    gaps = {key: _gap(metrics[key[0]], key, pairs, key[0] in gate.chosen) for key in keys}
    alphas = _alphas([key for key in keys if not gaps[key]], metrics, roles, alpha)
    rows, unsettled, reasons = list[Row](), list[Verdict](), dict[Key, str]()
    for key in keys:
        metric, role = metrics[key[0]], roles[key[0]]
        scale = gate.scale(metric)
        contrast = gaps[key] or _contrast(metric, key, pairs, varying, scale, alphas[key])
        if not gaps[key] and has_both(pairs[0], doubted := (metric.doubted_by, key[1])):
            doubts = [side[doubted] for side in pairs[0]]
            contrast = _with_doubts(contrast, pairs[0][0][key], pairs[0][1][key], doubts, metrics[doubted[0]].label)
        if role == "other":
            if contrast.verdict == "worse":
                rows.append(_row(metric, key, replace(contrast, reason=NOT_COUNTED), gate, counts=False))
            continue
        can_grow = varies(metric) and not gaps[key] and contrast.reason in ("", TOO_FEW)
        is_open = can_grow and contrast.verdict in ("inconclusive", "no worse")
        if role == "guard" and not gaps[key] and contrast.verdict == "inconclusive":
            plain = varying(metric, key, scale, ALPHA) if can_grow else contrast
            is_open = is_open and _is_worth_waiting(metric, plain, scale)
            contrast = replace(contrast, is_suspect=contrast.is_suspect or _looks_worse(metric, plain, scale))
        elif role == "guard":
            is_open = False
        unsettled += [contrast.verdict] if is_open else []
        if contrast.verdict == "inconclusive":
            reasons[key] = contrast.reason or TOO_NOISY
        is_required = role == "required" and not gaps[key]
        counts = is_required or contrast.is_suspect or contrast.verdict in ("worse", "better", "same")
        if counts or contrast.after is not None:
            rows.append(_row(metric, key, contrast, gate, counts=counts))
    absent = [name for name, role in roles.items() if role != "other" and name not in {key[0] for key in keys}]
    lacking: list[Verdict] = ["inconclusive" for name in absent if name in gate.chosen]
    verdict = overall([*(row.verdict for row in rows if row.counts), *lacking])
    usual = {
        name for name, metric in metrics.items() if metric.guard and not (metric.needs_any or metric.is_of_outputs)
    }
    listed = [name for name in absent if name in gate.chosen or name in usual]
    return Judged(verdict, rows, _by_reason(reasons | {(name, ""): NOT_MEASURED for name in listed}, keys), unsettled)


def _alphas(
    keys: Sequence[Key], metrics: Mapping[str, Metric], roles: Mapping[str, Role], alpha: float
) -> dict[Key, float]:
    others = [key for key in keys if roles[key[0]] == "other"]
    weights = {key: ERRORS_WEIGHT if metrics[key[0]].guard == "errors" else 1 for key in keys if key not in others}
    each = (1 - OTHERS_SHARE if others else 1) / max(1, sum(weights.values()))
    shares = {key: each * weight * (alpha if varies(metrics[key[0]]) else ALPHA) for key, weight in weights.items()}
    # Among the others, errors keep half, and only `worse` is told, which takes half of a two-sided alpha.
    kinds = Counter(metrics[key[0]].guard == "errors" for key in others)
    spare = 2 * OTHERS_SHARE * ALPHA / max(1, len(kinds))
    return shares | {key: spare / kinds[metrics[key[0]].guard == "errors"] for key in others}


def _value(side: Mapping[Key, Result], key: Key) -> float | None:
    return side[key].value if key in side else None


def has_both(pair: Pair, key: Key) -> bool:
    return all(_value(side, key) is not None for side in pair)


def _gap(metric: Metric, key: Key, pairs: Sequence[Pair], is_chosen: bool) -> Contrast | None:
    """Why there is nothing to judge, if that is so."""
    old, new = ([value for pair in pairs if (value := _value(pair[side], key)) is not None] for side in (0, 1))
    if metric.against == "other references" and (old or new):
        return Contrast("inconclusive", reason=OTHER_REFERENCES, is_suspect=True)
    if metric.guard == "capacity" and old and new and not any(old + new):
        return Contrast("inconclusive", reason="neither held any load", is_suspect=is_chosen)
    if any(has_both(pair, key) for pair in (pairs if varies(metric) else pairs[:1])):
        return None
    results = [side[key] for pair in pairs for side in pair if key in side]
    before, after = next(iter(old), None), next(iter(new), None)
    if metric.percentile and any(is_short(each, metric.percentile[1]) for each in results):
        return Contrast("inconclusive", before, after, reason=TOO_FEW, is_suspect=is_chosen)
    if old:  # a candidate could hide a fault by not reporting it. A capacity is absent when no load was too much.
        is_suspect = is_chosen or metric.guard != "capacity"
        return Contrast("inconclusive", before, reason="the candidate has no value for it", is_suspect=is_suspect)
    reason = "the baseline has no value for it" if new else NOT_MEASURED
    return Contrast("inconclusive", reason=reason, is_suspect=is_chosen)


def _contrast(
    metric: Metric, key: Key, pairs: Sequence[Pair], varying: JudgeVarying, scale: Scale, alpha: float
) -> Contrast:
    if not varies(metric):
        return of_outputs(metric, pairs[0][0][key], pairs[0][1][key], scale, alpha)
    contrast = varying(metric, key, scale, alpha)
    lacking = sum((_value(old, key) is not None) - (_value(new, key) is not None) for old, new in pairs)
    if contrast.verdict != "worse" and lacking > 0 and metric.guard != "capacity":
        reason = f"the candidate has no value for it in {lacking} of its runs"
        return replace(contrast, verdict="inconclusive", reason=reason, is_suspect=True)
    return contrast


def _is_worth_waiting(metric: Metric, plain: Contrast, scale: Scale) -> bool:
    """Whether to make more runs for an undecided guard. `plain` has its ordinary 95% interval."""
    if metric.guard == "errors":
        return plain.verdict != "same"
    worst = plain.high if scale.sign > 0 else plain.low
    if plain.before is None or worst is None:
        return True
    return plain.verdict == "worse" or replace(scale, margin=FAR_WORSE).is_worse(plain.before, worst)


def _looks_worse(metric: Metric, plain: Contrast, scale: Scale) -> bool:
    """Whether an undecided guard keeps the candidate from passing."""
    if plain.before is None or plain.after is None:
        return False
    if (best := plain.low if scale.sign > 0 else plain.high) is None:
        return replace(scale, margin=FAR_WORSE, is_share=False).is_worse(plain.before, plain.after - plain.before)
    if metric.guard == "errors":
        return plain.verdict == "worse"
    # However noisy its history, a guard does not pass a collapse.
    far = replace(scale, margin=FAR_WORSE if metric.guard == "capacity" else TAIL_COLLAPSE)
    return scale.is_worse(plain.before, best) or far.is_worse(plain.before, plain.after - plain.before)


def _row(metric: Metric, key: Key, found: Contrast, gate: Gate, *, counts: bool) -> Row:
    values = found.before, found.after, found.low, found.high
    reason = found.reason
    if found.verdict == "inconclusive" and not reason and (found.is_suspect or not counts):
        reason = "it looks worse" if found.is_suspect else TOO_NOISY
    if metric.against == "itself":
        reason = "; ".join(filter(None, (WITH_ITSELF, reason)))
    margin = gate.chosen.get(metric.name)
    return Row(metric.name, metric.label, key[1], metric.unit, found.verdict, *values, reason, margin, counts)


def _by_reason(reasons: Mapping[Key, str], keys: Sequence[Key]) -> dict[str, list[str]]:
    """A metric is named with its point, unless the reason holds at all of its points."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for (name, at), reason in reasons.items():
        is_whole = all(reasons.get(key) == reason for key in keys if key[0] == name)
        names[reason][name if is_whole else f"{name} at {at}"] = None
    return {reason: list(each) for reason, each in names.items()}


def of_outputs(metric: Metric, baseline: Result, candidate: Result, scale: Scale, alpha: float) -> Contrast:
    """For all but timings. The same cases give the same outputs again, so one run of each says all there is."""
    before, after, noun = baseline.value, candidate.value, metric.sample_of or "case"
    assert before is not None
    assert after is not None
    holds = [abs(value - metric.ideal) <= outputs.ROUNDING for value in (before, after)]
    if metric.judge == "drift":
        rose, fell = (outputs.far_above(*pair, metric.floor) for pair in ((after, before), (before, after)))
        return Contrast("worse" if rose else "better" if fell else "same", before, after)
    if metric.judge == "invariant" and any(holds):
        return Contrast("same" if all(holds) else "worse" if holds[0] else "better", before, after)
    if not (changes := outputs.case_changes(baseline.cases, candidate.cases)):
        return Contrast("inconclusive", before, after, reason=f"the runs have no {noun}s in common")
    if metric.is_distance:
        return Distance(metric).contrast(baseline, candidate, scale, alpha)
    is_whole = baseline.cases.keys() == candidate.cases.keys()
    if not any(changes) and is_whole and not metric.sample_of:
        return Contrast("same", before, after)
    if metric.sample_of and not is_whole:
        before = fmean(value for case, value in baseline.cases.items() if case in candidate.cases)
        after = before + fmean(changes)
    old, new = Observation(0, before, cases=baseline.cases), Observation(0, after, cases=candidate.cases)
    found = of_difference(before, outputs.paired_difference(old, new), scale, alpha)
    # The interval is an approximation. It may say "same", but only the exact test may say that they differ.
    is_sure, verdict = outputs.paired_p(old, new) <= alpha / 2, found.verdict
    if verdict != "same" and is_sure:
        verdict = "worse" if metric.sign * (after - before) > 0 else "better"
    elif verdict in ("better", "worse"):
        verdict = "no worse" if verdict == "better" else "inconclusive"
    worsenings, notes = [metric.sign * change for change in changes], list[str]()
    if metric.sample_of or verdict == "inconclusive":
        worse, better = sum(each > 0 for each in worsenings), sum(each < 0 for each in worsenings)
        among = count(len(changes), noun) + ("" if is_whole else " that both runs have")
        notes.append(f"worse on {worse:,} and better on {better:,} of {among}")
    if verdict == "inconclusive":
        needed = cases_for_verdict(worsenings, scale.margin * (1 if scale.is_share else abs(before)), alpha)
        more = f"{'about' if any(changes) else 'at least'} {roughly(max(1, needed - len(changes)))} " if needed else ""
        notes.append(f"a verdict would need {more}more {noun}s, so raise cases")
    most = 1.0 if metric.is_share else math.inf  # by which it can change
    low, high = found.low and max(found.low, -most), found.high and min(found.high, most)
    return Contrast(verdict, before, after, low, high, "; ".join(notes))


def _with_doubts(found: Contrast, old: Result, new: Result, doubts: Sequence[Result], label: str) -> Contrast:
    """Says how many cases could not be fairly scored. If most are so on both sides, agreeing on them proves nothing."""
    common = old.cases.keys() & new.cases.keys()
    before, after = ({case for case in common if each.cases.get(case)} for each in doubts)
    if not before and not after:
        return found
    note = f"{label.lower()}: {len(before):,} in the baseline, {len(after):,} in the candidate"
    if 2 * len(before & after) > len(common) and found.verdict not in ("better", "worse"):
        return replace(found, verdict="inconclusive", reason=f"{note}, which is too many for a verdict")
    return replace(found, reason=f"{found.reason}; {note}")
