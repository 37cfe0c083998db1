import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from bench.engines.servers.connection import Connection, connect
from bench.engines.servers.counters import Counters, beyond_ours, read_counters
from bench.engines.servers.discovery import Found, discover, wait_until_healthy
from bench.engines.servers.protocols import Endpoint
from bench.engines.servers.reply import EMPTY, Reply
from bench.engines.servers.transcribing import transcribe
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Caution, Turn
from bench.spec.servers import Server
from bench.spec.transcripts import Transcript
from bench.suites.divergence import UNDETERMINED, UNEXPLAINED, first_divergence
from bench.suites.prompts import Prompt, chosen_prompts
from bench.suites.serving import answering, meet
from bench.suites.speculative.served.spec import DRAFTS, OUTPUTS, POSITIONS, Settings
from bench.suites.speculative.summary import PLAIN, SPECULATIVE
from bench.suites.throughput.load.traffic import drive
from storage.records import Detail, Params, Sample

WARM_UP = "Repeat this twice: one, two, three, four, five, six."
WARM_UP_TOKENS = 12
REQUESTS_PER_USER = 2  # at least, so that the users are all busy for most of a block
_SAME_MODEL = ("model_parameters", "model_bytes", "model_weights", "quantization")


@dataclass(frozen=True)
class Block:
    """One server's requests at one concurrency in one round."""

    replies: list[tuple[Prompt, Reply]]
    counted: dict[str, float]  # what its drafting counters rose by
    others_tokens: int

    def total(self, name: str) -> float:
        """`drafted` or `accepted`, by the replies if they tell, else by the counters."""
        if any(reply.drafted for _, reply in self.replies):
            return float(sum(getattr(reply, name) for _, reply in self.replies))
        return self.counted.get({"drafted": "draft_tokens", "accepted": "accepted_tokens"}[name], 0.0)


@dataclass
class Arm:
    name: str
    server: Server
    found: Found | None = None
    blocks: dict[int, list[Block]] = field(default_factory=lambda: defaultdict(list))  # by concurrency
    transcripts: dict[str, Transcript] = field(default_factory=dict)


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    assert bench.server is not None
    assert bench.baseline is not None
    arms = drafting, plain = Arm(SPECULATIVE, bench.server), Arm(PLAIN, bench.baseline)
    for arm in arms:
        settings.check_against(arm.server)
    prompts, levels = chosen_prompts(bench, settings.cases), sorted(settings.concurrency)
    restarts = bool(drafting.server.launch and plain.server.launch)
    # Servers that are both up take turns at each concurrency. One that has to start does them all while it is up.
    schedule = [
        (number, turn)
        for number in range(settings.repeats)
        for turn in ([levels] if restarts else [[n] for n in levels])
    ]
    for index, (number, turn) in enumerate(schedule):
        for arm in arms if restarts or not index else bench.shuffled(arms):
            bench.progress(f"Round {number + 1} of {settings.repeats}: {arm.server.name}", index / len(schedule))
            if restarts and (index or arm is plain):
                bench.emit(Turn(is_baseline=arm is plain))
            is_last = index == len(schedule) - 1
            asyncio.run(_take_turn(settings, bench, arm, prompts, turn, is_last))
            if not index or arm is plain:
                _require_roles(drafting, plain)
        if not index:
            _compare_setups(bench, drafting, plain)
    if others := sum(block.others_tokens for arm in arms for blocks in arm.blocks.values() for block in blocks):
        bench.emit(
            Caution(f"Disturbed: the servers generated {others:,} tokens for others. Run it when they are idle.", True)
        )
    for users in levels:
        yield from _timings(drafting, plain, {"concurrency": users})
    yield from _outputs(drafting, plain, settings)


async def _take_turn(
    settings: Settings, bench: Context, arm: Arm, prompts: Sequence[Prompt], levels: Sequence[int], is_last: bool
) -> None:
    async with connect(arm.server, settings.request_timeout_s) as connection:
        await wait_until_healthy(connection, bench.progress, arm.server.start_timeout_s)
        arm.found = arm.found or await _introduce(settings, bench, arm, connection)
        endpoint = answering(settings, bench, connection, arm.found, settings.temperature)
        for users in levels:
            await _block(endpoint, [Prompt("warm-up", WARM_UP)] * users, users, WARM_UP_TOKENS)
            sent = list(islice(cycle(prompts), max(len(prompts), REQUESTS_PER_USER * users)))
            arm.blocks[users].append(await _block(endpoint, sent, users, settings.output_tokens))
        # Apart from the timing and after it, since asking for log-probabilities costs time.
        if is_last and not settings.temperature:
            for prompt in prompts:
                sendable = await endpoint.prompt_for(prompt.text)
                arm.transcripts[prompt.id] = await transcribe(endpoint, prompt.text, sendable, settings.output_tokens)


async def _introduce(settings: Settings, bench: Context, arm: Arm, connection: Connection) -> Found:
    if arm.name == SPECULATIVE:
        return (await meet(settings, bench, connection))[0]
    try:
        found = await discover(connection, settings.engine, settings.model)
    except RunError:  # two servers often have their own names for one model
        found = await discover(connection, settings.engine, "")
    bench.facts({f"baseline_{name}": value for name, value in (found.facts | {"model": found.model}).items()})
    return found


async def _block(endpoint: Endpoint, prompts: Sequence[Prompt], users: int, limit: int) -> Block:
    connection = endpoint.connection
    requests = [await endpoint.request(await endpoint.prompt_for(prompt.text), limit) for prompt in prompts]
    before = await read_counters(connection)
    driven = await drive(connection.stream, requests, users, max_failures=len(requests), on_second=lambda _: None)
    after, replies = await read_counters(connection), list(driven.replies.values())
    if failed := next((reply for reply in replies if reply.error not in (None, EMPTY)), None):
        if failed.status in (401, 403):
            raise connection.refusal(failed.status)
        fix = (
            "Try api=completions."
            if endpoint.chat and failed.status in (400, 404)
            else "Lower concurrency, or see its log."
        )
        raise RunError(f"A request to {connection.server.name} failed: {failed.error}. {fix}")
    if any(reply.output_tokens is None for reply in replies if not reply.error):
        raise RunError(
            f"{connection.server.name} sends no token counts. A chunk of a drafting server holds several tokens, so "
            "its speed cannot be told. Use a server that reports usage."
        )
    others = beyond_ours(before.output_tokens, after.output_tokens, sum(r.tokens for r in replies), len(replies))
    return Block(list(zip(prompts, replies, strict=True)), _rise(before, after), others or 0)


def _rise(before: Counters, after: Counters) -> dict[str, float]:
    return {name: max(0.0, value - before.drafting.get(name, 0.0)) for name, value in after.drafting.items()}


def _require_roles(drafting: Arm, plain: Arm) -> None:
    """By what they did: a server's own account of its settings, and a request's say in them, are not to be trusted."""
    drafted = [sum(b.total("drafted") for blocks in arm.blocks.values() for b in blocks) for arm in (drafting, plain)]
    if drafted[1]:
        raise RunError(
            f"The baseline {plain.server.name} drafted {drafted[1]:,.0f} tokens, so there is nothing to compare with. "
            "Start it without a drafter: a request cannot switch that off."
        )
    if not drafted[0]:
        raise RunError(
            f"{drafting.server.name} drafted on no prompt, as far as its timings and its /metrics page tell. Start it "
            "with a drafter, or use prompts on which that drafts; and check that the servers are not swapped."
        )


def _compare_setups(bench: Context, drafting: Arm, plain: Arm) -> None:
    assert drafting.found is not None
    assert plain.found is not None
    ours, theirs = ({"hardware": arm.server.hardware} | arm.found.facts for arm in (drafting, plain) if arm.found)
    for name in ("hardware", "server_build", *_SAME_MODEL):
        if ours.get(name) and theirs.get(name) and ours[name] != theirs[name]:
            bench.warn(f"The servers differ in {name} ({ours[name]} and {theirs[name]}), which is part of the speedup.")


def _timings(drafting: Arm, plain: Arm, point: Params) -> Iterator[Sample]:
    users = int(point["concurrency"])
    for arm in (drafting, plain):
        for number, block in enumerate(arm.blocks[users], 1):
            case, replies = f"round-{number}", [reply for _, reply in block.replies]
            seconds = max(reply.ended for reply in replies) - min(reply.sent for reply in replies)
            whole = {"tokens_per_s": sum(reply.tokens for reply in replies) / seconds}
            whole |= {name: block.total(name) for name in ("drafted", "accepted")}
            yield from (Sample(case, arm.name, metric, value, point) for metric, value in whole.items())
            for category in dict.fromkeys(prompt.category for prompt, _ in block.replies if prompt.category):
                own = [reply for prompt, reply in block.replies if prompt.category == category]
                speed = sum(reply.tokens for reply in own) / sum(reply.ended - reply.sent for reply in own)
                yield Sample(case, arm.name, "request_tokens_per_s", speed, {**point, "category": category})
            if arm is drafting and block.counted.get("drafts"):
                yield from (Sample(case, POSITIONS, metric, value, point) for metric, value in block.counted.items())
    yield from _drafts(drafting.blocks[users], point)


def _drafts(blocks: Sequence[Block], point: Params) -> Iterator[Sample]:
    if not any(reply.drafted for block in blocks for _, reply in block.replies):
        for number, block in enumerate(blocks, 1):
            counts = {name: block.total(name) for name in ("drafted", "accepted")}
            counts["round_tokens"] = sum(max(0, reply.tokens - 1) for _, reply in block.replies)
            yield from (Sample(f"round-{number}", DRAFTS, metric, value, point) for metric, value in counts.items())
        return
    by_prompt: dict[Prompt, Counter[str]] = defaultdict(Counter)  # its rounds repeat one another, so it is one case
    for prompt, reply in (pair for block in blocks for pair in block.replies):
        by_prompt[prompt].update(drafted=reply.drafted, accepted=reply.accepted, round_tokens=max(0, reply.tokens - 1))
    for prompt, sums in by_prompt.items():
        yield from (Sample(prompt.id, DRAFTS, metric, value, point | prompt.params) for metric, value in sums.items())


def _outputs(drafting: Arm, plain: Arm, settings: Settings) -> Iterator[Sample | Detail]:
    for case, expected in plain.transcripts.items():
        yield from (Detail(case, arm.name, "transcript", arm.transcripts[case].to_data()) for arm in (plain, drafting))
        if "--spec-synth" in drafting.server.launch:  # which fakes acceptance, and so the output
            continue
        output = drafting.transcripts[case]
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
