import asyncio
from collections.abc import Iterator, Mapping

from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.generation import Completion, Options, Refusal, Refused
from bench.measure.context import Context
from bench.spec.display import count
from bench.suites.accuracy.answering import Reply, mark_all, pose_by_content
from bench.suites.accuracy.served.spec import Settings
from bench.suites.problems.marking import Output
from bench.suites.problems.posing import prompt_text
from bench.suites.serving import serving
from storage.records import Detail, Sample

TRIES = 3  # of a request that fails on the server's side
_MAY_PASS = (500, 502, 504)


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    with serving(settings, bench, Options()) as (loop, opened):
        problems, is_chat = pose_by_content(settings, bench), opened.endpoint.options.chat
        texts = {case: prompt_text(settings, problem, is_chat=is_chat) for case, problem in problems.items()}
        replies = loop.run(_ask_all(settings, bench, opened.endpoint, texts))
    yield from mark_all(settings, bench, problems, replies, is_chat=is_chat, is_template_hidden=is_chat)


async def _ask_all(settings: Settings, bench: Context, endpoint: Endpoint, texts: Mapping[str, str]) -> list[Reply]:
    """Keeps `concurrency` requests open. One that keeps failing ends the run: counting it as wrong, or leaving it out,
    would both bend the accuracy.
    """
    waiting, done, failures = iter(texts), dict[str, Completion](), list[Refusal]()

    async def complete(text: str, tries: int = TRIES) -> Completion:
        try:
            return await endpoint.complete(await endpoint.prompt_for(text), settings.limit, settings.seed)
        except Refused as refused:
            if tries == 1 or refused.refusal.status not in _MAY_PASS:
                raise
            failures.append(refused.refusal)
        return await complete(text, tries - 1)

    async def user() -> None:
        for case in waiting:
            done[case] = await complete(texts[case])
            if len(done) % settings.concurrency == 0:
                bench.progress(f"Answered {len(done)} of {len(texts)} problems", len(done) / len(texts))

    await asyncio.gather(*(user() for _ in range(settings.concurrency)))
    if failures:
        bench.warn(
            f"The server failed {count(len(failures), 'request')}: {endpoint.reasons(failures)}. Each problem was "
            "answered when it was sent again, so no failure counts as a wrong answer."
        )
    return [(case, Output(done[case].text, done[case].is_cut_off), done[case].tokens) for case in texts]
