import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bench.engines.servers.completing import Completion, complete
from bench.engines.servers.protocols import Endpoint, Prompt
from bench.measure.context import Context
from bench.suites.lookahead.contest import Attempt, Output, contest, pose, prompt_text
from bench.suites.lookahead.served.spec import Settings
from bench.suites.lookahead.settings import GREEDY, Arm
from bench.suites.serving import asking
from storage.records import Detail, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    with asking(settings, bench) as (loop, greedy):
        problems = pose(settings, bench)
        texts = {case: prompt_text(settings, problem, is_chat=greedy.chat) for case, problem in problems.items()}
        prompts = {case: loop.run(greedy.prompt_for(text)) for case, text in texts.items()}

        def answer(arm: Arm, seeds: Mapping[str, Sequence[int]], limit: int) -> list[Attempt]:
            endpoint = greedy if arm == GREEDY else replace(greedy, temperature=settings.temperature)
            asked = [(prompts[case], own) for case, own in seeds.items()]
            return loop.run(_attempts(endpoint, asked, limit, settings.concurrency))

        yield from contest(settings, bench, problems, answer, is_chat=greedy.chat)


async def _attempts(
    endpoint: Endpoint, asked: Sequence[tuple[Prompt, Sequence[int]]], limit: int, at_once: int
) -> list[Attempt]:
    """A request that fails ends the run: counting it as wrong, or leaving it out, would both bend the accuracy."""
    places = asyncio.Semaphore(at_once)

    async def send(prompt: Prompt, seed: int) -> Completion:
        async with places:
            return await complete(endpoint, prompt, limit, seed)

    async def attempt(prompt: Prompt, seeds: Sequence[int]) -> Attempt:
        replies = await asyncio.gather(*(send(prompt, seed) for seed in seeds))
        counts = [reply.tokens for reply in replies if reply.tokens is not None]
        costs: dict[str, float] = {"tokens": sum(counts)} if len(counts) == len(replies) else {}
        return Attempt([Output(reply.text, reply.is_cut_off) for reply in replies], costs)

    return await asyncio.gather(*(attempt(*each) for each in asked))
