from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import inf

from bench.measure.intervals import Estimate, paired_ratio, proportion, ratio_of_sums, share
from bench.measure.samples import Cases, cases, parts
from bench.spec.common import cases_setting, output_tokens_setting, prompts_setting
from bench.spec.engines import Ability
from bench.spec.events import Caution, conclusion
from bench.spec.servers import MAX_CONCURRENCY, PairedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.divergence import tie_margin_setting
from bench.suites.server_up import stayed_up
from bench.suites.speculative.summary import PLAIN, SPECULATIVE, factor, tokens_per_round
from storage.records import Check, Params, Result, Sample

DRAFTS = "drafts"  # the arm of the draft counts: by prompt where replies have them, else by round
POSITIONS = "positions"
OUTPUTS = "outputs"
OVERLOADED = "overloaded"  # the arm of one sample at the lowest concurrency at which a request failed
MEMORISED = 0.15  # a rise in acceptance from the first round to the last


@dataclass(frozen=True, kw_only=True)
class Settings(PairedSettings):
    concurrency: tuple[int, ...] = setting(
        (1, 4),
        Role.PARAMETER,
        "Closed-loop users: each sends a request when its last one ends.",
        minimum=1,
        maximum=MAX_CONCURRENCY,
    )
    prompts: str = prompts_setting()
    cases: int = cases_setting(10, "How many prompts, from each category in turn.")
    output_tokens: int = output_tokens_setting(64, "Most tokens in an answer.", minimum=2)
    temperature: float = setting(
        0.0,
        Role.IDENTITY,
        "The sampling temperature. Outputs are compared only at 0, which is greedy.",
        minimum=0,
        maximum=100,
    )
    repeats: int = setting(
        4, Role.INCIDENTAL, "Rounds, in each of which both servers get every prompt.", minimum=1, maximum=1000
    )
    tie_margin: float = tie_margin_setting()
    same_model: bool = setting(
        True,
        Role.INCIDENTAL,
        "Refuse the run if the two servers report different weights, revision, quantisation, dtype or model "
        "folder name. false compares them anyway.",
    )

    def most_at_once(self) -> int:
        return max(self.concurrency)

    def longest_request(self) -> int:
        return self.output_tokens

    def points(self) -> list[Params]:
        return [{"concurrency": users} for users in sorted(self.concurrency)]


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    sweep = []
    too_high = min((float(each.params["concurrency"]) for each in samples if each.arm == OVERLOADED), default=inf)
    points = [
        each for each in settings.points() if float(each["concurrency"]) < too_high and cases(samples, PLAIN, each)
    ]
    for point in points:
        for params in (point, *parts(samples, point, "category")):
            # A category's requests share their time with others', so its speed is that of its requests alone.
            speed = "request_tokens_per_s" if "category" in params else "tokens_per_s"
            drafted, plain = (cases(samples, arm, params).column(speed) for arm in (SPECULATIVE, PLAIN))
            yield paired_ratio(drafted, plain).result("speedup", params)
            yield from _acceptance(cases(samples, DRAFTS, params), params)
            if params is point:
                sweep.append((int(point["concurrency"]), paired_ratio(drafted, plain, among=len(settings.concurrency))))
        counted = cases(samples, POSITIONS, point)
        for position in sorted(
            {int(at) for row in counted.values() for name in row if (at := name.split("_")[-1]).isdigit()}
        ):
            found = ratio_of_sums(counted.column(f"accepted_{position}"), counted.column("drafts"))
            yield Result("position_acceptance", found.value, n=found.n, params={**point, "position": position})
    rates = list(cases(samples, SPECULATIVE, settings.points()[0]).ratios("accepted", "drafted").values())
    if not settings.temperature and rates and rates[-1] - rates[0] > MEMORISED:
        yield Caution(
            f"Acceptance rose from {rates[0]:.0%} in the first round to {rates[-1]:.0%} in the last. The drafter "
            "remembers earlier answers, so repeated prompts flatter it. Launch both servers, at one concurrency."
        )
    yield from _where_it_pays(sweep, is_cut_short=len(points) < len(settings.points()))
    yield stayed_up(samples)
    if outputs := cases(samples, OUTPUTS, {}):
        yield from _outputs(outputs, settings.tie_margin)


def _acceptance(drafts: Cases, params: Params) -> Iterator[Result]:
    if drafts:
        accepted, tokens = drafts.column("accepted"), drafts.column("round_tokens")
        yield share(accepted, drafts.column("drafted")).result("acceptance_rate", params)
        rounds = [max(0.0, total - stood) for total, stood in zip(tokens, accepted, strict=True)]
        yield tokens_per_round(tokens, rounds).result("tokens_per_round", params)


def _where_it_pays(sweep: Sequence[tuple[int, Estimate]], *, is_cut_short: bool) -> Iterator[Finding]:
    paying = list(takewhile(lambda each: (each[1].low or 0) > 1, sweep))
    highest = paying[-1][0] if paying else None
    yield Result("highest_paying_concurrency", highest, n=len(sweep))
    text = f"Speculation pays up to concurrency {highest}: {factor(paying[-1][1])}. " if paying else ""
    if len(paying) == len(sweep):
        text += "Requests failed at a higher one." if is_cut_short else "Extend the sweep to find where it stops."
    for users, found in sweep[len(paying) :][:1]:
        costs = found.high is not None and found.high < 1
        text += (
            f"At concurrency {users} speculation {'costs time' if costs else 'is not shown to pay'}: {factor(found)}."
        )
        if not costs:
            yield Caution(f"Too small for a verdict at concurrency {users}. Raise repeats from {found.n}, or cases.")
    later = [str(users) for users, found in sweep[len(paying) + 1 :] if (found.low or 0) > 1]
    text += f" It pays again at {', '.join(later)}." if later else ""
    yield conclusion(text, highest_concurrency=highest)


def _outputs(outputs: Cases, tie_margin: float) -> Iterator[Finding]:
    n, same = len(outputs), outputs.column("identical")
    yield proportion(same).result("identical_rate", {}, outputs.ratios("identical"))
    unexplained, undetermined = (round(outputs.total(name)) for name in ("unexplained", "undetermined"))
    message = f"{same.count(0)} of {n} outputs differ between the servers, {unexplained} by over {tie_margin:g} nats."
    message += " Rounding does not account for that." if unexplained else ""
    yield Check("identical_rate", not unexplained, message)
    if undetermined:
        yield Caution(
            f"{undetermined} of the outputs that differ are undetermined: the servers gave no margin for them."
        )


SUITE = Suite(
    name="speculative",
    question="Does speculative decoding make the server faster than its baseline, and up to what load?",
    version=1,
    settings=Settings,
    common=("baseline", "concurrency", "model", "cases", "output_tokens", "repeats"),
    needs=(Ability.REQUESTS,),
    breakdowns=("category", "position"),
    short_texts=(PLAIN, SPECULATIVE),
    metrics=(
        Metric(
            "speedup",
            "Speedup",
            "x",
            "higher",
            "timing",
            "The speculative server's tokens/s divided by the baseline's, for all users together, prefill included. "
            "For a category, it is per request. Geometric mean of the rounds.",
            headline=True,
        ),
        Metric(
            "acceptance_rate",
            "Acceptance",
            "share",
            "higher",
            "timing",  # a server's drafts change with how it happens to batch
            "The share of drafted tokens that are accepted, from the server's replies or its counters.",
            headline=True,
        ),
        Metric(
            "tokens_per_round",
            "Tokens per round",
            "tokens",
            "higher",
            None,  # it would repeat every alert of acceptance_rate
            "Tokens gained per decoding step: the tokens after the first, divided by those of them that did not come "
            "from a draft.",
            headline=True,
        ),
        Metric(
            "identical_rate",
            "Identical outputs",
            "share",
            "higher",
            "rate",
            "Prompts to which both servers give the same greedy answer, one request at a time.",
            headline=True,
            is_quality=False,
        ),
        Metric(
            "highest_paying_concurrency",
            "Pays up to",
            "users",
            "higher",
            None,
            "The highest concurrency of the sweep up to which every speedup's 95% interval is above 1. Unknown if "
            "none is.",
            headline=True,
        ),
        Metric(
            "position_acceptance",
            "Acceptance by position",
            "share",
            None,
            None,
            "Of all drafts, however short, those that are accepted at least that far. It needs the server's counters.",
            along="position",
        ),
    ),
    run="bench.suites.speculative.served.run:run",
    summarise=summarise,
    samples=("tokens_per_s", "request_tokens_per_s", "drafted", "accepted", "round_tokens", "identical"),
    details=("transcript", "divergence"),
)
