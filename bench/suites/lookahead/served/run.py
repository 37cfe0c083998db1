import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.generation import Completion, Options, Prompt
from bench.measure.context import Context
from bench.suites.lookahead.contest import contest
from bench.suites.lookahead.served.spec import SERVER, Settings
from bench.suites.lookahead.settings import GREEDY, Arm
from bench.suites.problems.marking import Attempt, Output
from bench.suites.problems.posing import pose, prompt_text
from bench.suites.serving import serving
from storage.records import Detail, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    with serving(settings, bench, Options()) as (loop, opened):
        greedy, problems = opened.endpoint, pose(settings, bench)
        is_chat, has_greedy = greedy.options.chat, greedy.options.can_be_greedy
        sampling = greedy.at_temperature(settings.temperature)
        texts = {case: prompt_text(settings, problem, is_chat=is_chat) for case, problem in problems.items()}
        prompts = {case: loop.run(greedy.prompt_for(text)) for case, text in texts.items()}
        written: dict[str, set[str]] = defaultdict(set)  # the different answers to each problem, of all arms
        waits = 0

        def answer(arm: Arm, seeds: Mapping[str, Sequence[int]], limit: int) -> list[Attempt]:
            nonlocal waits
            asked, waits_before = [(prompts[case], own) for case, own in seeds.items()], greedy.tally.waits
            is_warm_up = limit < settings.limit
            tokens = max(limit, greedy.options.fewest_tokens) if is_warm_up else limit
            attempts = loop.run(_attempts(greedy if arm == GREEDY else sampling, asked, tokens, settings.concurrency))
            if not is_warm_up:
                waits += greedy.tally.waits - waits_before
                for case, attempt in zip(seeds, attempts, strict=True):
                    written[case].update(output.text for output in attempt.outputs)
            return attempts

        arms = settings.arms(has_greedy)
        yield from contest(
            settings,
            bench,
            problems,
            answer,
            lambda _, attempt: attempt,
            is_chat=is_chat,
            is_template_hidden=is_chat,
            arms=arms,
        )
        varied = sum(len(answers) > 1 for answers in written.values())
        counts = {"has_greedy": has_greedy, "problems_with_several_answers": varied, "waits": waits}
        yield from (Sample("all", SERVER, name, float(count)) for name, count in counts.items())


async def _attempts(
    endpoint: Endpoint, asked: Sequence[tuple[Prompt, Sequence[int]]], limit: int, at_once: int
) -> list[Attempt]:
    """A request that fails ends the run: counting it as wrong, or leaving it out, would both bend the accuracy."""
    places = asyncio.Semaphore(at_once)

    async def send(prompt: Prompt, seed: int) -> Completion:
        async with places:
            return await endpoint.complete(prompt, limit, seed)

    async def attempt(prompt: Prompt, seeds: Sequence[int]) -> Attempt:
        replies = await asyncio.gather(*(send(prompt, seed) for seed in seeds))
        counts = [reply.tokens for reply in replies if reply.tokens is not None]
        costs: dict[str, float] = {"tokens": sum(counts)} if len(counts) == len(replies) else {}
        return Attempt([Output(reply.text, reply.is_cut_off) for reply in replies], costs)

    return await asyncio.gather(*(attempt(*each) for each in asked))
