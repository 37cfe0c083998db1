"""Asks a server for a greedy answer with each token's top candidates, in one piece and untimed."""

import re
from typing import Any

from bench.engines.servers.connection import Response
from bench.engines.servers.protocols import Endpoint, Prompt
from bench.engines.servers.reply import complaint_in
from bench.spec.errors import RunError
from bench.spec.transcripts import END, TOP, Step, Token, Transcript

LLAMACPP_TOP = 20  # more than are kept, so that a candidate which falls out of the top is still found
_NOT_STREAMED = {"stream": False, "stream_options": None}
_GARBLED = re.compile(r"Failed to parse input at pos \d+: (.*)", re.DOTALL)


async def transcribe(endpoint: Endpoint, text: str, prompt: Prompt, limit: int, **more: object) -> Transcript:
    """`prompt` is what `endpoint.prompt_for(text)` gave, perhaps with more tokens. `more` goes into the request."""
    if endpoint.found.engine == "llamacpp":
        asked: dict[str, Any] = {"n_probs": LLAMACPP_TOP, "return_tokens": True, "top_k": 1, "samplers": ["top_k"]}
    else:
        asked = {"logprobs": True, "top_logprobs": TOP} if endpoint.chat else {"logprobs": TOP}
    response = await ask(endpoint, prompt, limit, asked | more)
    if response.status in (400, 422, 501) and "logprob" in response.text.lower():
        response = await ask(endpoint, prompt, limit, more)
    if response.status != 200:
        raise failure(endpoint, response)
    try:
        return (_of_llamacpp if endpoint.found.engine == "llamacpp" else _of_openai)(text, response.fields)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise no_completion(endpoint) from None


async def ask(endpoint: Endpoint, prompt: Prompt, limit: int, fields: dict[str, Any]) -> Response:
    path, body = await endpoint.body(prompt, limit, _NOT_STREAMED | fields)
    return await endpoint.connection.ask(path, body, patient=True)


def garbled(response: Response) -> str | None:
    """What the model wrote, if llama.cpp answered with an error because that is no UTF-8."""
    found = _GARBLED.match(complaint_in(response.text)) if response.status == 500 else None
    return found[1] if found else None


def no_completion(endpoint: Endpoint) -> RunError:
    return RunError(f"{endpoint.connection.server.name} sent a reply that is no completion. Check url, and its log.")


def failure(endpoint: Endpoint, response: Response) -> RunError:
    """Without the server's words, which may quote the prompt, unless they are about the template or the length."""
    connection, complaint = endpoint.connection, complaint_in(response.text).lower()
    if response.status in (401, 403):
        return connection.refusal(response.status)
    fix = "Its log says why."
    if garbled(response) is not None:
        fix = "The model's answer is no UTF-8, or was cut inside a character. Change output_tokens, or the prompts."
    elif endpoint.chat and (response.status in (404, 405) or "template" in complaint):
        fix = "Try api=completions."
    elif "context" in complaint:
        fix = "Use shorter prompts or lower output_tokens, or give it a longer context."
    return RunError(f"{connection.server.name} failed a request with HTTP {response.status}. {fix}")


def _of_llamacpp(prompt: str, reply: dict[str, Any]) -> Transcript:
    steps = [_step(entry) for entry in reply.get("completion_probabilities") or []]
    ids = reply.get("tokens") or []
    if ids and [step.chosen.id for step in steps] != ids:
        # A token that ends inside a character has no entry of its own, and the next one has its text.
        entries = iter(steps)
        waiting, steps = next(entries, None), []
        for id in ids:
            is_there = waiting is not None and waiting.chosen.id == id
            steps.append(waiting if waiting and is_there else Step(Token("", None, id)))
            waiting = next(entries, None) if is_there else waiting
    reason = "stop" if reply.get("stop_type") in ("eos", "word") else "length"
    found = Transcript(prompt, steps or [Step(Token(reply["content"]))], reason, dict(reply.get("timings") or {}))
    return found if steps else found.in_words()


def _of_openai(prompt: str, reply: dict[str, Any]) -> Transcript:
    choice = reply["choices"][0]
    reason, timings = str(choice.get("finish_reason")), dict(reply.get("timings") or {})
    message, logprobs = choice.get("message") or {}, choice.get("logprobs") or {}
    if logprobs.get("content"):
        steps = [_step(entry) for entry in logprobs["content"]]
    elif logprobs.get("tokens"):  # the parallel lists of the completions route
        tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
        steps = [
            Step.reported(Token(text, logprob), tuple(Token(*pair) for pair in (top or {}).items()))
            for text, logprob, top in zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True)
        ]
    else:
        parts = (
            message.get("reasoning") or message.get("reasoning_content"),
            message.get("content"),
            choice.get("text"),
        )
        return Transcript(prompt, [Step(Token("".join(part or "" for part in parts)))], reason, timings).in_words()
    if reason != "length" and not (steps and steps[-1].chosen.text == END):  # or stopping early would be no difference
        steps.append(Step(Token(END)))
    return Transcript(prompt, steps, reason, timings)


def _step(entry: dict[str, Any]) -> Step:
    def token(each: dict[str, Any]) -> Token:
        return Token(
            "" + each["token"], None if each.get("logprob") is None else float(each["logprob"]), each.get("id")
        )

    return Step.reported(token(entry), tuple(map(token, entry.get("top_logprobs") or ())))
