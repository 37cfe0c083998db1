"""From each prompt's samples to the results of each setting, overall and by category."""

import math
from collections.abc import Iterator, Mapping, Sequence

from bench.measure.intervals import Estimate, paired_ratio, proportion, ratio_of_sums, share
from bench.measure.samples import Cases, cases, parts
from bench.spec.display import interval, number, point_label
from bench.spec.events import Caution, conclusion
from bench.spec.suite import Finding
from bench.suites.speculative.settings import Settings
from storage.records import Check, Detail, Params, Result, Sample

PLAIN, SPECULATIVE = "plain", "speculative"

Pairs = tuple[list[float], list[float]]  # speeds with and without the drafter


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    plain, speeds = cases(samples, PLAIN, {}), []
    for point in settings.points():
        for params in (point, *parts(samples, point, "category")):
            yield from _results(settings, cases(samples, SPECULATIVE, params), plain, params)
        drafted = cases(samples, SPECULATIVE, point)
        speeds.append((point, _speeds(drafted, plain)))
        yield from _checks(settings, drafted, point)
        if not any(drafted.column("drafted")):
            fix = (
                "Lower n_min or ngram_min, or use prompts whose answers repeat them"
                if settings.is_ngram
                else "Lower p_min or n_min"
            )
            yield Caution(f"Nothing was drafted at {point_label(point)}, so the speedup is pure overhead. {fix}.")
    yield from best_setting(speeds)
    yield from _best_by_category(settings, samples, plain)


def _best_by_category(settings: Settings, samples: Sequence[Sample], plain: Cases) -> Iterator[Detail]:
    """A drafter that is no use on the whole may still double the speed of one kind of prompt."""
    cells = [params for point in settings.points() for params in parts(samples, point, "category")]
    found = [
        (each, paired_ratio(*_speeds(cases(samples, SPECULATIVE, each), plain), among=len(cells))) for each in cells
    ]
    paying = sorted((pair for pair in found if (pair[1].low or 0) > 1), key=lambda pair: pair[1].value or 0)
    for params, speedup in {params["category"]: (params, speedup) for params, speedup in paying}.values():
        yield conclusion(f"It pays at {point_label(params)}: {factor(speedup)}.", pays=True, best=params)


def factor(speedup: Estimate) -> str:
    bounds = "" if speedup.low is None else f" ({interval(speedup.low, speedup.high)})"
    return f"{number(speedup.value)}x{bounds}"


def _speeds(drafted: Cases, plain: Cases) -> Pairs:
    return drafted.column("tokens_per_s"), [plain[case]["tokens_per_s"] for case in drafted]


def _results(settings: Settings, drafted: Cases, plain: Cases, params: Params) -> Iterator[Result]:
    column = drafted.column
    yield paired_ratio(*_speeds(drafted, plain)).result("speedup", params)
    acceptance = share(column("accepted"), column("drafted"))
    yield acceptance.result("acceptance_rate", params, drafted.ratios("accepted", "drafted"))
    per_round = tokens_per_round(column("round_tokens"), column("rounds"))
    yield per_round.result("tokens_per_round", params, drafted.ratios("round_tokens", "rounds"))
    if settings.method == "greedy":
        yield proportion(column("identical")).result("identical_rate", params, drafted.ratios("identical"))
    for part in ("drafting", "verifying", "other"):
        yield share(column(f"{part}_s"), column("seconds")).result(f"{part}_time", params)
    for position in range(1, int(params["n_draft"]) + 1):
        if any(reached := column(f"drafted_{position}")):
            yield share(column(f"accepted_{position}"), reached).result(
                "position_acceptance", {**params, "position": position}
            )
    yield from _prediction(drafted, Cases({case: plain[case] for case in drafted}), params)
    if "category" not in params:
        yield Result("replay_drift", max(column("replay_drift")), n=len(drafted), params=params)


def tokens_per_round(tokens: Sequence[float], rounds: Sequence[float]) -> Estimate:
    found = ratio_of_sums(tokens, rounds)
    return found._replace(low=found.low and max(1.0, found.low))  # no round gives less


def _prediction(drafted: Cases, plain: Cases, params: Params) -> Iterator[Result]:
    """Leviathan and others (2023): if each checked token stands with probability α, a round yields 1 + α + α² + …

    The sum has a term for each drafted token. Costs are in plain steps, and reading the prompt is added to both sides.
    """
    total = drafted.total
    rounds, steps, decoding_s = total("rounds"), plain.total("round_tokens"), plain.total("decoding_s")
    if not rounds or not steps:
        return
    step_s, checked = decoding_s / steps, total("accepted") + total("rejections")
    alpha = total("accepted") / checked if checked else 0.0
    lengths = range(1, int(params["n_draft"]) + 1)
    yields = 1 + sum(total(f"drafted_{length}") * alpha**length for length in lengths) / rounds
    draft_cost, verify_cost = (total(f"{part}_s") / rounds / step_s for part in ("drafting", "verifying"))
    prompt_cost = (plain.total("seconds") - decoding_s) / step_s

    def speedup(verifying: float) -> float:
        return (prompt_cost + steps) / (prompt_cost + steps / yields * (draft_cost + verifying))

    found = {
        "token_acceptance": alpha if checked else None,
        "draft_cost": draft_cost,
        "verify_cost": verify_cost,
        "predicted_speedup": speedup(verify_cost),
        "ideal_speedup": speedup(1.0),
    }
    yield from (Result(metric, value, n=len(drafted), params=params) for metric, value in found.items())


def _checks(settings: Settings, drafted: Cases, point: Params) -> Iterator[Finding]:
    n, where = len(drafted), point_label(point)
    differing = drafted.column("identical").count(0) if settings.method == "greedy" else 0
    unexplained, strayed = (round(drafted.total(name)) for name in ("unexplained", "strayed"))
    faults = [f"{unexplained} of {n} outputs differ from plain decoding, unexplained"] if unexplained else []
    if strayed:
        drift = number(max(drafted.column("replay_drift")))
        faults.append(f"on {strayed} of {n} prompts the log-probabilities differ from a replay, by up to {drift} nats")
    if faults:
        message = (
            f"At {where}, {'; and '.join(faults)}. Batching does not account for that: suspect the cache's roll-back."
        )
    else:
        message = f"At {where}, every step equals a replay of the same calls without roll-back."
        if differing:
            message += f" {differing} of {n} outputs differ from plain decoding, explained by batch numerics."
    yield Check("replay_drift", not faults, message, point)
    if settings.invariant and settings.method == "greedy":
        message = f"At {where}, {n - differing} of {n} outputs equal plain decoding, as all must with invariant=true."
        yield Check("identical_rate", not differing, message, point)
    widest, moved = max(drafted.column("margin")), max(drafted.column("plain_drift"))
    if not faults and max(widest, moved / 2) > settings.tie_margin:
        yield Caution(
            f"At {where}, calls of several tokens moved a log-probability by {number(max(widest, moved))} nats from "
            "plain decoding's. That is more than rounding does, so suspect the kernels: run the numerics suite."
        )


def best_setting(speeds: Sequence[tuple[Params, Pairs]]) -> Iterator[Detail | Caution]:
    """The best of several is partly luck, so it pays only if it still does with an interval that covers them all."""
    found = [(point, pairs, paired_ratio(*pairs, among=len(speeds))) for point, pairs in speeds]
    point, pairs, best = max(found, key=lambda each: each[2].value or 0)
    size = factor(best) + (f", an interval widened for being the best of {len(speeds)}" if speeds[1:] else "")
    if best.low and best.low > 1:
        level = [point_label(other) for other, theirs, _ in found if other != point and not _is_faster(pairs, theirs)]
        text = f"Speculation pays, most at {point_label(point)}: {size}."
        text += f" It cannot be told from {'; '.join(level)}." if level else ""
        yield conclusion(text, pays=True, best=point)
    elif all((each.high or math.inf) < 1 for _, _, each in found):
        yield conclusion(f"No setting pays. The least slow is {point_label(point)}: {size}.", pays=False, best=point)
    else:
        yield conclusion(
            f"No setting is shown to pay. The best is {point_label(point)}: {size}.", pays=None, best=point
        )
        yield Caution(f"Too small for a verdict: {best.n} pairs do not tell the best speedup from 1. Raise cases.")


def _is_faster(pairs: Pairs, others: Pairs) -> bool:
    return (paired_ratio(pairs[0], others[0]).low or 0) > 1


def draft_counts(rounds: Sequence[tuple[int, int]]) -> Mapping[str, int]:
    """The draft counts, from each round's drafted and accepted tokens."""
    counts = {
        "drafted": sum(drafted for drafted, _ in rounds),
        "accepted": sum(accepted for _, accepted in rounds),
        "rejections": sum(accepted < drafted for drafted, accepted in rounds),
    }
    for position in range(1, max((drafted for drafted, _ in rounds), default=0) + 1):
        counts[f"drafted_{position}"] = sum(drafted >= position for drafted, _ in rounds)
        counts[f"accepted_{position}"] = sum(accepted >= position for _, accepted in rounds)
    return counts
