"""Evaluates one step of an identity transcript again, with several numbers of tokens in the last call."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.cli.options import Pairs, pairs, settings_from
from bench.cli.terminal import inert, tell
from bench.cli.tools import require_torch
from bench.cli.tools.slot import slot
from bench.config.load import Config
from bench.engines.servers.generation import Options
from bench.importers.transcripts import read_transcript
from bench.measure.context import Context
from bench.runner.spec import Resources
from bench.spec.common import ModelSettings
from bench.spec.display import top_words
from bench.spec.errors import InputError
from bench.spec.servers import ServedSettings, Server
from bench.spec.settings import like
from bench.spec.suite import on_server
from bench.spec.transcripts import Step, Transcript
from bench.suites.numerics.served.prompt_cache import fill, step_after
from bench.suites.numerics.sizes import Probing
from bench.suites.serving import connected, open_server


@dataclass(frozen=True, kw_only=True)
class _Sizes:
    batch_sizes: tuple[int, ...] = like(Probing, "batch_sizes", whole=True)


@dataclass(frozen=True, kw_only=True)
class InProcess(_Sizes, ModelSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class OnServer(_Sizes, ServedSettings):
    pass


def replay_step(config: Config, path: Path, step: int, given: Pairs, *, as_json: bool) -> None:
    file = read_transcript(path)
    transcript = file.transcript
    if not 1 <= step < len(transcript.steps):
        raise InputError(f"STEP must be from 1 to {len(transcript.steps) - 1}, the transcript's last; got {step}.")
    if on_server(pairs("--set", given)):
        served = settings_from(given, OnServer)
        server = Resources.of(served, config).server
        if not server or server.launch:
            raise InputError(f"{served.server} is launched for runs only. Start it yourself, and give its url.")
        with slot(config, served):
            found = asyncio.run(_on_server(served, server, transcript, step))
    else:
        require_torch()
        with slot(config, settings := settings_from(given, InProcess)):
            found = _in_process(settings, transcript, step)
    own = transcript.steps[step]
    if as_json:
        sizes = [{"batch_size": n, "token": s and s.chosen.text, "top": s and s.pairs()} for n, s in found.items()]
        print(json.dumps({"step": step, "token": own.chosen.text, "top": own.pairs(), "replays": sizes}, indent=2))
        return
    print(inert(f"{file.prompt_id}, step {step}: {file.arm} chose {own.chosen.text!r}; top: {top_words(own.pairs())}"))
    for size, again in found.items():
        said = (
            f"chose {again.chosen.text!r}; top: {top_words(again.pairs())}"
            if again
            else "the server read another number"
        )
        print(inert(f"  {size} in the last call: {said}"))


def _ids(transcript: Transcript, step: int, pieces: Sequence[Sequence[int]]) -> list[int]:
    """The ids of the tokens before the step, from this tokenizer's ids for each one's text.

    Piece by piece, since the joined text may split otherwise. The file's own ids are used if they are evidently this
    tokenizer's, since the parts of a character have no text to go by.
    """
    own = [each.chosen for each in transcript.steps[:step]]
    checked = [piece[0] == token.id for piece, token in zip(pieces, own, strict=True) if len(piece) == 1]
    if all(token.id is not None for token in own) and 2 * sum(checked) >= len(checked):
        return [token.id or 0 for token in own]
    if any(len(piece) != 1 for piece in pieces):
        tell("Warning: some of the transcript's tokens are not tokens of this model, so its figures will differ.")
    return [id for piece in pieces for id in piece]


def _in_process(settings: InProcess, transcript: Transcript, step: int) -> dict[int, Step | None]:
    from bench.engines.device import place
    from bench.engines.model import load_model
    from bench.suites.numerics.calls import fault_in_sizes, in_sizes
    from bench.suites.recorder import step_of
    from bench.suites.scorer import log_probabilities

    tell(f"Loading {settings.model}")
    model = load_model(settings, place(settings))
    pieces = [
        model.tokenizer(each.chosen.text, add_special_tokens=False)["input_ids"] for each in transcript.steps[:step]
    ]
    prompt, tokens = model.prompt(transcript.prompt), _ids(transcript, step, pieces)
    model.require_room(len(prompt), len(tokens))
    if fault := fault_in_sizes(model, settings.batch_sizes):
        tell(f"Warning: {fault}")
    made = in_sizes(model, prompt, [*tokens, 0], settings.batch_sizes, first=len(tokens))  # the last is never read
    found = {int(params["batch_size"]): step_of(model, log_probabilities(logits)) for _, params, logits in made}
    return dict(sorted(found.items()))


async def _on_server(settings: OnServer, server: Server, transcript: Transcript, step: int) -> dict[int, Step | None]:
    bench = Context(lambda _: None)
    async with connected(settings, server) as connection:
        endpoint = (await open_server(settings, bench, connection, Options())).endpoint
        if not isinstance(prompt := await endpoint.prompt_for(transcript.prompt), list):
            raise InputError("only llama.cpp's own routes can set the size of a call. Name such a server, or a model.")
        pieces = [await endpoint.backend.tokenize(each.chosen.text) for each in transcript.steps[:step]]
        tokens = [*prompt, *_ids(transcript, step, pieces)]
        # The cache as plain decoding left it: the prompt in one call, and then a token a call.
        for end in range(len(prompt), len(tokens)):
            await fill(endpoint, tokens[:end], afresh=end == len(prompt))
        sizes = sorted({1, *(size for size in settings.batch_sizes if size <= len(tokens) - len(prompt))})
        return {size: await step_after(endpoint, tokens, size) for size in sizes}
