"""Makes llama.cpp evaluate exactly so many tokens in a call, by what it has in its prompt cache."""

from collections.abc import Sequence

from bench.engines.servers.protocols import Endpoint
from bench.engines.servers.transcribing import ask, failure, garbled, transcribe
from bench.spec.transcripts import Step

IN_ONE_SLOT = {"id_slot": 0, "cache_prompt": True}


async def fill(endpoint: Endpoint, tokens: Sequence[int], *, afresh: bool = False) -> None:
    """Leaves exactly these tokens in the slot's cache."""
    response = await ask(endpoint, list(tokens), 0, IN_ONE_SLOT | {"cache_prompt": not afresh})
    # It cannot write a reply that begins inside a character, but has read the tokens by then.
    if response.status != 200 and garbled(response) is None:
        raise failure(endpoint, response)


async def step_after(endpoint: Endpoint, tokens: Sequence[int], size: int) -> Step | None:
    """The next step, with the last `size` tokens read in one call. None if the server read another number."""
    await fill(endpoint, tokens[:-size])
    found = await transcribe(endpoint, "", list(tokens), 1, **IN_ONE_SLOT)
    return found.steps[0] if found.steps and found.timings.get("prompt_n") == size else None
