"""servers.md: each kind of server, from its backend."""

from collections.abc import Iterator

from bench.engines.servers.backends import BACKENDS, Backend
from bench.engines.servers.endpoint import BUSY_TRIES

from .markup import names, table, title
from .source import doc

INTRODUCTION = """
Inferwatch detects the kind of a server, and stores it as the fact `server_kind`. The table says what each kind reports,
or which of its flags makes it do so:

- **Draft counts** are needed by the `speculative` suite.
- **Others' load** is seen in the server's token counters. A run that shared the server is then marked as disturbed.
- **Cached tokens** give `cached_rate`, the prefix cache's hit rate.
"""
SAMPLING = """
## Sampling

Servers take sampling defaults from their flags and from the model's `generation_config.json`. So each request states
its temperature and turns off `top_p`, `top_k`, `min_p` and the penalties, where the server allows. The run then has the
fact `sampling_defaults`. To measure with a penalty or a filter, set it in `extra_body`. Only `fidelity` leaves the
server's defaults on, since they are part of what it checks.

## Refused requests

A run begins with a request for one token, and drops the optional fields that the server refuses. The fact
`refused_fields` lists them. Fields of `extra_body` are never dropped.
"""
REFUSALS = {
    "Has no chat template, and `api=auto`": "Uses completions, with separate series",
    "Refuses `ignore_eos`": "Does without, with separate series, and warns",
    "Wants `max_completion_tokens`": "Sends that",
    "Refuses a temperature, as OpenAI's reasoning models do": (
        "Is stored as `temperature=1`. `lookahead` scores sampled answers only, and `numerics` and `fidelity` fail."
    ),
}
FAILURES = f"""
If the server is busy (HTTP 429 or 503), an untimed request waits as long as `Retry-After` says, up to {BUSY_TRIES}
times and within `request_timeout_s`. A timed request is sent once, and its failure counts. So does a reply that ends
with `content_filter`, `error` or `abort`. Requests use no proxy, and follow no redirect.
"""


def kinds() -> list[type[Backend]]:
    """Without a subclass that only takes other routes to the same kind."""
    return [backend for backend in BACKENDS if "kind" in vars(backend)]


def blocks() -> Iterator[str]:
    yield from (title("Kinds of server", "the backends' declarations"), INTRODUCTION)
    rows = ((f"`{each.kind}`", doc(each).partition("\n\n")[0].rstrip("."), *each.reports) for each in kinds())
    yield table(("Kind", "Server", "Draft counts", "Others' load", "Cached tokens"), rows)
    for each in kinds():
        if notes := doc(each).partition("\n\n")[2]:
            yield from (f"## {each.kind}", notes)
    unlisted = names((each.kind for each in kinds() if not each.lists_every_model), "and")
    missing = f"Fails. On {unlisted}, it goes on if the server takes that name and refuses a made-up one."
    yield SAMPLING
    yield table(("If the server", "The run"), (*REFUSALS.items(), ("Does not list `model`", missing)))
    yield FAILURES
