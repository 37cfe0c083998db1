"""Has a drafting server and its baseline take turns at the same requests."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bench.engines.servers.connection import Connection
from bench.engines.servers.counters import DRAFTED
from bench.engines.servers.discovery import UnknownModel, is_gone
from bench.engines.servers.event_loop import StreamLoop
from bench.engines.servers.generation import Options, Refused
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Caution
from bench.spec.servers import Server
from bench.spec.transcripts import Transcript
from bench.suites.divergence import UNDETERMINED, UNEXPLAINED, first_divergence
from bench.suites.prompts import NamedPrompt, chosen_prompts
from bench.suites.server_up import SERVER_GONE
from bench.suites.serving import Opened, connected, open_server, report, start_turn, take_turns
from bench.suites.speculative.served.blocks import Block, draft_samples, measure_block, timing_samples
from bench.suites.speculative.served.setups import other_differences
from bench.suites.speculative.served.spec import OUTPUTS, OVERLOADED, Settings
from bench.suites.speculative.summary import PLAIN, SPECULATIVE
from storage.records import Detail, Sample


@dataclass
class Arm:
    name: str
    server: Server
    opened: Opened | None = None  # at its first turn
    blocks: dict[int, list[Block]] = field(default_factory=lambda: defaultdict(list))  # by concurrency
    transcripts: dict[str, Transcript] = field(default_factory=dict)


@dataclass
class Sweep:
    """The concurrencies that both servers have taken so far."""

    levels: list[int]
    current: int  # which is being sent, or was last
    overloaded: int | None = None  # the lowest at which a request failed
    gone_at: int | None = None  # at which a server stopped answering


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    assert bench.server is not None
    assert bench.baseline is not None
    arms = drafting, plain = Arm(SPECULATIVE, bench.server), Arm(PLAIN, bench.baseline)
    for arm in arms:
        settings.check_against(arm.server)
    sweep, pairs = Sweep(sorted(settings.concurrency), min(settings.concurrency)), defaultdict[int, int](int)
    try:
        for number, levels in _rounds(settings, bench, arms, sweep):
            if not pairs:
                _require_comparable(settings, bench, drafting, plain)
            for users in levels:
                pairs[users] += 1
                for arm in arms:
                    yield from timing_samples(
                        arm.blocks[users][-1], f"round-{number}", arm.name, {"concurrency": users}
                    )
    except RunError as error:
        if not pairs:
            raise
        bench.warn(f"{error} The run ended there, with the rounds that it had finished.")
        sweep.gone_at = sweep.gone_at or sweep.current
    if sweep.gone_at:
        yield Sample("all", SERVER_GONE, "failed", 1, {"concurrency": sweep.gone_at})
    if sweep.overloaded:
        yield Sample("all", OVERLOADED, "failed", 1, {"concurrency": sweep.overloaded})
    if others := sum(block.others_tokens for arm in arms for blocks in arm.blocks.values() for block in blocks):
        bench.emit(
            Caution(f"Disturbed: the servers generated {others:,} tokens for others. Run it when they are idle.", True)
        )
    for users in sweep.levels:
        yield from draft_samples(drafting.blocks[users][: pairs[users]], {"concurrency": users})
    yield from _outputs(drafting, plain, settings)


def _rounds(settings: Settings, bench: Context, arms: Sequence[Arm], sweep: Sweep) -> Iterator[tuple[int, list[int]]]:
    """Yields the round's number and some concurrencies, once both servers have had their turn at them."""
    prompts, restarts = chosen_prompts(bench, settings.cases), take_turns(bench)
    # Servers that are both up take turns at each concurrency. One that has to start does them all while it is up.
    turns = [list(sweep.levels)] if restarts else [[users] for users in sweep.levels]
    for number, orders in enumerate(_orders(bench, arms, settings.repeats, len(turns)), 1):
        for levels, order in zip(turns, orders, strict=True):
            if levels[0] not in sweep.levels:
                break
            transcribes = number == settings.repeats and sweep.levels[0] in levels
            for arm in order:
                bench.progress(
                    f"Round {number} of {settings.repeats}: {arm.server.name}", (number - 1) / settings.repeats
                )
                if restarts:
                    arm.server = start_turn(bench, arm.server, is_baseline=arm.name == PLAIN)
                with asyncio.Runner(loop_factory=StreamLoop) as loop:
                    loop.run(_take_turn(settings, bench, arm, prompts, sweep, levels, transcribes))
            yield number, [users for users in levels if users in sweep.levels]


def _orders(bench: Context, arms: Sequence[Arm], rounds: int, turns: int) -> list[tuple[Sequence[Arm], ...]]:
    """The arms' order in each turn of each round. Each server goes first in half of the rounds, drawn at random."""

    def for_one_turn() -> list[Sequence[Arm]]:
        both = bench.shuffled([arms, arms[::-1]])
        return bench.shuffled([both[number % 2] for number in range(rounds)])

    return list(zip(*(for_one_turn() for _ in range(turns)), strict=True))


async def _take_turn(
    settings: Settings,
    bench: Context,
    arm: Arm,
    prompts: Sequence[NamedPrompt],
    sweep: Sweep,
    levels: Sequence[int],
    transcribes: bool,
) -> None:
    sweep.current = levels[0]
    # A server that is launched once is waited for at its first turn only.
    server = arm.server if take_turns(bench) or not arm.opened else replace(arm.server, launch="")
    async with connected(settings, server) as connection:
        endpoint = (await _open(settings, bench, arm, connection)).endpoint
        for users in levels:
            if users not in sweep.levels:
                break
            sweep.current = users
            try:
                with bench.watching({"concurrency": users}, [arm.server] if take_turns(bench) else []):
                    arm.blocks[users].append(await measure_block(endpoint, prompts, users, settings.output_tokens))
            except Refused as refused:
                has_stopped = await is_gone(connection)
                if users == sweep.levels[0]:
                    raise
                bench.warn(f"{refused} That concurrency has no results, and no higher one was sent again.")
                sweep.levels, sweep.overloaded = [each for each in sweep.levels if each < users], users
                if has_stopped:  # the next turn starts it again, or ends the run
                    sweep.gone_at = users
                    return
        # Apart from the timing and after it, since asking for log-probabilities costs time.
        if transcribes and not endpoint.options.temperature:
            for prompt in prompts:
                sendable = await endpoint.prompt_for(prompt.text)
                arm.transcripts[prompt.id] = await endpoint.transcribe(prompt.text, sendable, settings.output_tokens)


async def _open(settings: Settings, bench: Context, arm: Arm, connection: Connection) -> Opened:
    options = Options(temperature=settings.temperature)
    try:
        opened = await open_server(settings, bench, connection, options, stream=True)
    except UnknownModel:
        if arm.name != PLAIN:
            raise
        # Two servers often have their own names for one model.
        opened = await open_server(replace(settings, model=""), bench, connection, options, stream=True)
    if arm.opened is None:
        arm.opened = opened
        if arm.name == PLAIN:
            bench.facts({f"baseline_{name}": value for name, value in _setup(arm).items() if name != "hardware"})
        else:
            report(bench, opened)
    return opened


def _setup(arm: Arm) -> dict[str, object]:
    assert arm.opened is not None
    return arm.opened.facts | {"model": arm.opened.endpoint.backend.model, "hardware": arm.server.hardware}


def _require_comparable(settings: Settings, bench: Context, drafting: Arm, plain: Arm) -> None:
    """Their roles are told by what they did, since a server's own account of its drafter can be wrong."""
    drafted = [
        sum(block.drafting.get(DRAFTED, 0) for blocks in arm.blocks.values() for block in blocks)
        for arm in (drafting, plain)
    ]
    if drafted[1]:
        raise RunError(
            f"The baseline {plain.server.name} drafted {drafted[1]:,.0f} tokens, so there is nothing to compare with. "
            "Start it without a drafter: a request cannot switch that off."
        )
    if not drafted[0]:
        raise RunError(
            f"{drafting.server.name} drafted on no prompt, as far as its replies and its counters tell. Start it "
            "with a drafter, or use prompts on which that drafts; and check that the servers are not swapped."
        )
    sent = [arm.opened.endpoint.options for arm in (drafting, plain) if arm.opened]
    if len({(options.chat, options.temperature) for options in sent}) > 1:
        raise RunError("One server refuses the chat template or the temperature that the other takes. Set api.")
    for warning in other_differences(_setup(drafting), _setup(plain), same_model=settings.same_model):
        bench.warn(warning)


def _outputs(drafting: Arm, plain: Arm, settings: Settings) -> Iterator[Sample | Detail]:
    for case in (case for case in plain.transcripts if case in drafting.transcripts):
        expected, output = plain.transcripts[case], drafting.transcripts[case]
        yield from (Detail(case, arm.name, "transcript", arm.transcripts[case].to_data()) for arm in (plain, drafting))
        if "--spec-synth" in drafting.server.launch:  # which fakes acceptance, and so the output
            continue
        found = first_divergence(expected, output)
        is_cut = (
            expected.text() != output.text() and min(len(expected.steps), len(output.steps)) < settings.output_tokens
        )
        verdict = found.by_margin(settings.tie_margin) if found else UNDETERMINED if is_cut else None
        measured = {
            "identical": not verdict,
            "unexplained": verdict == UNEXPLAINED,
            "undetermined": verdict == UNDETERMINED,
        }
        yield from (Sample(case, OUTPUTS, metric, float(value)) for metric, value in measured.items())
        if found and verdict:
            yield Detail(case, SPECULATIVE, "divergence", found.to_data((PLAIN, SPECULATIVE), verdict))
