import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from bench.engines import hub
from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.generation import Options, Output, Prompt, Refused
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.suites.fidelity.scoring import NO_THINKING, Written, score
from bench.suites.fidelity.server_reference import server_reference
from bench.suites.fidelity.settings import CANDIDATES, OnAServer
from bench.suites.fidelity.vocabulary import PROBES
from bench.suites.prompts import chosen_prompts
from bench.suites.serving import serving, start_turn, take_turns
from storage.records import Detail, Sample

FEW_CANDIDATES = 5  # the limit of the servers that refuse CANDIDATES
CHARACTER_TOKENS = 4  # the most that one character takes


def run(settings: OnAServer, bench: Context) -> Iterator[Sample | Detail]:
    assert bench.server is not None
    if not bench.baseline:
        from bench.suites.fidelity.local_reference import beside_server  # only this kind of reference needs torch

        hub.locate(settings.reference)  # a wrong name fails before the work
        yield from score(write(settings, bench), beside_server(settings, bench), bench)
        return
    if (bench.baseline.name, settings.reference_model) == (bench.server.name, settings.model):
        bench.warn(f"{bench.server.name} is its own reference, so these figures show only what load and sampling do.")
    if take_turns(bench):
        bench.server = start_turn(bench, bench.server, is_baseline=False)
    written = write(settings, bench)
    with server_reference(settings, bench) as reference:
        yield from score(written, reference, bench)


def write(settings: OnAServer, bench: Context) -> Written:
    """The server keeps its own penalties and other defaults, since its users get those too."""
    with serving(settings, bench, Options(keep_sampling=True)) as (loop, opened):
        if not opened.endpoint.options.can_be_greedy:
            raise RunError(f"{opened.endpoint.backend.model} refuses a temperature of 0, so it has no greedy replies.")
        return loop.run(_write(settings, bench, opened.endpoint))


async def _write(settings: OnAServer, bench: Context, endpoint: Endpoint) -> Written:
    prompts, replies = chosen_prompts(bench, settings.cases), []
    probe_tokens = await _probe(endpoint)
    sendable = [await endpoint.prompt_for(each.text) for each in prompts]
    for point in settings.points():
        outputs = await _under_load(bench, endpoint, sendable, int(point["concurrency"]), settings.output_tokens)
        replies += [(prompt, point, output) for prompt, output in zip(prompts, outputs, strict=True)]
    if waits := endpoint.tally.waits:
        bench.warn(f"The server was busy {waits} times, so fewer requests were open than concurrency says.")
    options, has_ids = endpoint.options, isinstance(sendable[0], list)
    if "stop" in options.extra_body:  # a reply may have ended at such a text
        replies = [(prompt, point, replace(output, has_ended=False)) for prompt, point, output in replies]
    asked = NO_THINKING if has_ids else options.extra_body.get("chat_template_kwargs") or {}
    return Written(replies, asked if options.chat else None, probe_tokens, has_ids)


async def _probe(endpoint: Endpoint) -> int | None:
    """Settles how many candidates the server gives. Returns how many more tokens it counts in the second probe."""
    settled, prompts = endpoint.options, [await endpoint.prompt_for(text) for text in PROBES]
    for top in (CANDIDATES, FEW_CANDIDATES):
        endpoint.options = replace(settled, top_logprobs=top)
        try:
            first = await _output(endpoint, prompts[0], settled.fewest_tokens)
        except Refused:
            if top == FEW_CANDIDATES:
                raise
        else:
            if "logprobs" not in endpoint.options.left_out:
                break
    second = await _output(endpoint, prompts[1], settled.fewest_tokens)
    return second.prompt_tokens - first.prompt_tokens if first.prompt_tokens and second.prompt_tokens else None


async def _under_load(
    bench: Context, endpoint: Endpoint, prompts: Sequence[Prompt], users: int, limit: int
) -> list[Output]:
    """One output for each prompt. With more users than prompts, some are sent again, to make up the load.

    The outputs are then taken from early and late copies alike, since a fault may spare the first rows of a batch.
    """
    places, sent, done = asyncio.Semaphore(users), list(islice(cycle(prompts), max(len(prompts), users))), 0

    async def send(prompt: Prompt) -> Output:
        nonlocal done
        async with places:
            output = await _output(endpoint, prompt, limit)
        done += 1
        bench.progress(f"Reply {done} of {len(sent)} at concurrency {users}", done / len(sent))
        return output

    outputs = await asyncio.gather(*map(send, sent))
    copies = (outputs[place :: len(prompts)] for place in range(len(prompts)))
    return [own[-1 - place * len(own) // len(prompts)] for place, own in enumerate(copies)]


async def _output(endpoint: Endpoint, prompt: Prompt, limit: int) -> Output:
    """Some servers cannot send a reply that is cut off inside a character, so it is asked for again, shorter."""
    for shorter in range(limit, max(0, limit - CHARACTER_TOKENS), -1):
        try:
            output = await endpoint.output(prompt, shorter)
        except Refused as refused:
            if endpoint.backend.unsendable_output(refused.refusal) is None:
                raise
        else:
            return replace(output, prompt_tokens=len(prompt)) if isinstance(prompt, list) else output
    return Output("")
