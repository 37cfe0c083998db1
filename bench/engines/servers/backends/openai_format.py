"""Reads replies in OpenAI's format, of chat and of completions.

The readers raise LookupError, TypeError, ValueError or AttributeError for anything else.
"""

import json
from typing import Any

from bench.engines.servers.accounting import Chunk, Usage
from bench.engines.servers.generation import Completion, Output
from bench.engines.servers.reply import Reply, ToolCall, count_in
from bench.spec.transcripts import END, Step, Token, Transcript

_PART_OF_A_CHARACTER = ("\ufffd", "\\x", "<0x")  # the ways in which servers spell one


def read_chunk(reply: Reply, chunk: dict[str, Any], at: float) -> None:
    usage = _usage(chunk.get("usage") or {})
    for choice in (chunk.get("choices") or [])[:1]:
        delta = choice.get("delta") or {}
        answer = content = _text(delta.get("content")) or choice.get("text") or delta.get("refusal") or ""
        if calls := delta.get("tool_calls"):
            answer += json.dumps(calls)
            _join_calls(reply, calls)
        text = _reasoning(delta) + answer
        is_opening = "role" in delta and not reply.has_begun
        is_closing = reply.finish_reason or choice.get("finish_reason")
        is_blank = "" in (delta.get("content"), choice.get("text"))
        if text or (not is_closing and (usage.output or (is_blank and not is_opening))):
            is_reasoning = bool(text) and not answer
            reply.add(Chunk(at, text, usage.output, is_reasoning, None if content == text else content))
        reply.has_begun = True
        if choice.get("finish_reason"):
            reply.finish(choice["finish_reason"], at)
    if usage.output or usage.prompt:  # Ollama sends zeros at first
        reply.usage = usage
    reply.fingerprint = fingerprint_in(chunk) or reply.fingerprint


def _join_calls(reply: Reply, pieces: list[dict[str, Any]] | dict[str, Any]) -> None:
    """Some servers send whole calls, without an index or with the same one. A new id then starts a new call."""
    for piece in pieces if isinstance(pieces, list) else [pieces]:
        calls, function, id = reply.tool_calls, piece.get("function") or {}, str(piece.get("id") or "")
        index = count_in(piece.get("index"))
        index = max(calls, default=0) if index is None else index
        if index in calls and id and calls[index].id not in ("", id) and function.get("name"):
            index = max(calls) + 1
        call, arguments = calls.setdefault(index, ToolCall()), function.get("arguments") or ""
        call.id, call.name = call.id or id, call.name or str(function.get("name") or "")
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)


def fingerprint_in(reply: dict[str, Any]) -> str | None:
    found = reply.get("system_fingerprint")
    return found[:200] if isinstance(found, str) and found else None


def finish_reason(reply: dict[str, Any]) -> str:
    return str(reply["choices"][0].get("finish_reason"))


def read_completion(reply: dict[str, Any]) -> Completion:
    reasoning, answer = _reasoning_and_answer(reply["choices"][0])
    text = f"<think>{reasoning}</think>{answer}" if reasoning else answer
    return Completion(text, finish_reason(reply) == "length", _usage(reply.get("usage") or {}).all_output)


def read_transcript(prompt: str, reply: dict[str, Any]) -> Transcript:
    choice = reply["choices"][0]
    reason, timings = finish_reason(reply), dict(reply.get("timings") or {})
    text, logprobs = "".join(_reasoning_and_answer(choice)), choice.get("logprobs") or {}
    if logprobs.get("content"):
        steps = [read_step(entry) for entry in logprobs["content"]]
    elif logprobs.get("tokens"):  # the parallel lists of the completions route
        tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
        steps = [
            Step.reported(Token(token, logprob), tuple(Token(*pair) for pair in (top or {}).items()))
            for token, logprob, top in zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True)
        ]
    else:
        return Transcript(prompt, [Step(Token(text))], reason, timings).in_words()
    last = steps[-1].chosen.text
    if reason == "length" or last == END:
        return Transcript(prompt, steps, reason, timings)
    if text.rstrip().endswith(last.strip()) or any(mark in last for mark in _PART_OF_A_CHARACTER):
        # The end token is not listed. Without one, stopping early would be no difference.
        return Transcript(prompt, [*steps, Step(Token(END))], reason, timings)
    return Transcript(prompt, steps, reason, timings).with_end_token(last)


def read_output(reply: dict[str, Any]) -> Output:
    choice, transcript = reply["choices"][0], read_transcript("", reply)
    reasoning, answer = _reasoning_and_answer(choice)
    # vLLM names the stop text that ended a reply, if one did.
    has_ended = finish_reason(reply) in ("stop", "eos_token") and not isinstance(choice.get("stop_reason"), str)
    ids = [int(each) for each in choice.get("token_ids") or ()] or None
    steps, prompt_tokens = transcript.steps if transcript.has_tokens else [], _usage(reply.get("usage") or {}).prompt
    return Output(reasoning + answer, has_ended, ids, steps, prompt_tokens, reasoning)


def read_step(entry: dict[str, Any]) -> Step:
    def token(each: dict[str, Any]) -> Token:
        logprob = None if each.get("logprob") is None else float(each["logprob"])
        return Token("" + each["token"], logprob, each.get("id"))

    return Step.reported(token(entry), tuple(map(token, entry.get("top_logprobs") or ())))


def _reasoning_and_answer(choice: dict[str, Any]) -> tuple[str, str]:
    message = choice.get("message") or {"content": choice["text"]}
    return _reasoning(message), _text(message.get("content"))


def _reasoning(message: dict[str, Any]) -> str:
    return _text(message.get("reasoning") or message.get("reasoning_content"))


def _text(content: Any) -> str:
    if isinstance(content, list):  # of parts
        return "".join(part.get("text") or "" for part in content)
    return "" + (content or "")


def _usage(counts: dict[str, Any]) -> Usage:
    if not counts:
        return _NO_USAGE
    return Usage(
        output=count_in(counts.get("completion_tokens")) or None,
        prompt=count_in(counts.get("prompt_tokens")) or None,
        total=count_in(counts.get("total_tokens")),
        cached=count_in((counts.get("prompt_tokens_details") or {}).get("cached_tokens")),
        reasoning=count_in((counts.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0,
    )


_NO_USAGE = Usage()
