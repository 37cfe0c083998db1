"""Asks a server for the text of one answer, in one piece."""

from dataclasses import dataclass

from bench.engines.servers.protocols import Endpoint, Prompt
from bench.engines.servers.transcribing import ask, failure, garbled, no_completion


@dataclass(frozen=True)
class Completion:
    text: str  # with any reasoning in front, in <think> tags
    is_cut_off: bool
    tokens: int | None


async def complete(endpoint: Endpoint, prompt: Prompt, limit: int, seed: int) -> Completion:
    """At the endpoint's temperature. llama.cpp's default filters are switched off; others' cannot be."""
    is_llamacpp = endpoint.found.engine == "llamacpp"
    fields = {"seed": seed} | ({"top_k": 0, "min_p": 0} if is_llamacpp and endpoint.temperature else {})
    response = await ask(endpoint, prompt, limit, fields)
    if (written := garbled(response)) is not None:  # the model's doing, and no failure
        return Completion(written, True, None)
    if response.status != 200:
        raise failure(endpoint, response)
    reply = response.fields
    try:
        if is_llamacpp:
            text, is_cut_off, count = (
                "" + reply["content"],
                reply.get("stop_type") == "limit",
                reply["tokens_predicted"],
            )
        else:
            choice = reply["choices"][0]
            if choice.get("finish_reason") in ("error", "abort"):
                raise no_completion(endpoint)
            message = choice.get("message") or {"content": choice["text"]}
            thought = message.get("reasoning") or message.get("reasoning_content")
            text = (f"<think>{thought}</think>" if thought else "") + (message.get("content") or "")
            is_cut_off = choice.get("finish_reason") == "length"
            count = (reply.get("usage") or {}).get("completion_tokens")
    except (LookupError, TypeError, AttributeError):
        raise no_completion(endpoint) from None
    return Completion(text, is_cut_off, count if type(count) is int else None)
