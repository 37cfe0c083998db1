from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bench.decoding.speculative import Drafting, Round, require_same_tokenizer, speculate
from bench.decoding.stream import decode, until_end
from bench.engines.model import Model
from bench.measure.context import Context
from bench.suites.loading import claim_device, open_model
from bench.suites.prompts import Prompt, chosen_prompts
from bench.suites.speculative.spec import Settings
from storage.records import Detail, Params, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement = claim_device(settings, bench)
    target = open_model(settings, placement, bench)
    draft = open_model(replace(settings, model=settings.draft, revision=""), placement, bench, "draft")
    require_same_tokenizer(target, draft)
    cases = [(prompt, target.prompt(prompt.text)) for prompt in chosen_prompts(bench, settings.cases)]
    for model in (target, draft):
        model.require_room(max(len(tokens) for _, tokens in cases), settings.output_tokens)
    points = settings.points()

    def arms(tokens: list[int], limit: int) -> dict[int | None, Callable[[], list[Round]]]:
        """Plain decoding under None, and each point under its index."""
        found: dict[int | None, Callable[[], list[Round]]] = {None: partial(_plain, target, tokens, limit)}
        for index, point in enumerate(points):
            drafting = Drafting(int(point["n_draft"]), settings.n_min, float(point["p_min"]))
            found[index] = partial(_drafted, target, draft, tokens, drafting, limit)
        return found

    bench.warm_up([tokens for _, tokens in cases], arms, settings.output_tokens)
    for prompt, tokens in bench.cases(cases, "Prompt"):
        timed = bench.interleave(arms(tokens, settings.output_tokens))
        rounds, seconds = timed[None]
        plain = _tokens(rounds)
        yield Sample(prompt.id, "plain", "tokens_per_s", len(plain) / seconds)
        yield Detail(prompt.id, "plain", "output", {"prompt": prompt.text, "output": target.text(plain)})
        for index, point in enumerate(points):
            yield from _report(target, prompt, point, plain, *timed[index])


def _plain(target: Model, prompt: list[int], limit: int) -> list[Round]:
    return [Round([token]) for token in until_end(decode(target.reader(), prompt), target.end_tokens, limit)]


def _drafted(target: Model, draft: Model, prompt: list[int], drafting: Drafting, limit: int) -> list[Round]:
    return list(speculate(target, draft, prompt, drafting, limit))


def _tokens(rounds: list[Round]) -> list[int]:
    return [token for each in rounds for token in each.tokens]


def _report(
    target: Model, prompt: Prompt, point: Params, plain: list[int], rounds: list[Round], seconds: float
) -> Iterator[Sample | Detail]:
    tokens = _tokens(rounds)
    measured = {
        "tokens_per_s": len(tokens) / seconds,
        "drafted": sum(each.drafted for each in rounds),
        "accepted": sum(each.accepted for each in rounds),
        "rounds": len(rounds) - 1,
        "round_tokens": len(tokens) - 1,
        "identical": float(tokens == plain),
    }
    for metric, value in measured.items():
        yield Sample(prompt.id, "speculative", metric, value, point)
    history = {"drafted": [each.drafted for each in rounds], "accepted": [each.accepted for each in rounds]}
    output = {"prompt": prompt.text, "output": target.text(tokens), **history}
    yield Detail(prompt.id, "speculative", "output", output, point)
    if tokens != plain:
        step = next(i for i, pair in enumerate(zip(tokens, plain, strict=False)) if pair[0] != pair[1])
        divergence = {
            "step": step,
            "before": target.text(plain[:step]),
            "plain": target.piece(plain[step]),
            "speculative": target.piece(tokens[step]),
        }
        yield Detail(prompt.id, "speculative", "divergence", divergence, point)
