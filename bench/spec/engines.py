"""What each engine can do, so that a suite that needs more is refused before anything runs."""

from collections.abc import Collection
from enum import StrEnum

from bench.spec.errors import InputError

IN_PROCESS = "transformers"


class Ability(StrEnum):
    """What a suite can need of its engine."""

    # Each value completes "it needs …".
    LOGITS = "the whole next-token distribution"
    CACHE = "control of the KV cache"
    HIDDEN_STATES = "the model's hidden states"
    REQUESTS = "an engine that streams replies to HTTP requests"
    TOKEN_IDS = "prompts as token ids"


ENGINES: dict[str, set[Ability]] = {
    IN_PROCESS: {Ability.LOGITS, Ability.CACHE, Ability.HIDDEN_STATES},
    "llamacpp": {Ability.REQUESTS, Ability.TOKEN_IDS},
    "openai": {Ability.REQUESTS},
}
SERVER_ENGINES = tuple(name for name, abilities in ENGINES.items() if Ability.REQUESTS in abilities)


def require(suite: str, needs: Collection[Ability], engine: object) -> None:
    """`engine` is what a run on a server was given: any other value than an engine's name may be any server."""
    named = engine in list(ENGINES)
    candidates = [str(engine)] if named else SERVER_ENGINES
    missing = min(([need for need in needs if need not in ENGINES[name]] for name in candidates), key=len)
    if missing:
        who = f"the engine {engine} does not give" if named else "no server gives"
        fix = "Leave engine out." if engine == IN_PROCESS else "Run it in process: leave out url, server and engine."
        raise InputError(f"{suite} needs {' and '.join(missing)}, which {who}. {fix}")
