"""Chat messages as OpenAI's API and ShareGPT write them, and the turns of a conversation."""

import math
from itertools import groupby
from typing import Any

from bench.spec.errors import InputError

Message = dict[str, Any]

TOKEN_BYTES = 4  # of UTF-8, as is usual for English. A count that needs no tokenizer is the same work on every model.

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_ROLES |= {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot"), "assistant")
_SENT = ("name", "tool_calls", "tool_call_id", "function_call", "reasoning", "reasoning_content")


def read_messages(items: list[Any], unsent: list[str]) -> list[Message]:
    """In OpenAI's form. The names of the fields that are left out are added to `unsent`."""
    return [_message(item, number, unsent) for number, item in enumerate(items, 1)]


def _message(item: object, number: int, unsent: list[str]) -> Message:
    if not isinstance(item, dict):
        raise InputError(f"message {number} is not an object with a role and a content.")
    cells = {name.lower(): value for name, value in item.items() if value is not None}
    role = cells.pop("role" if "role" in cells else "from", None)
    content = cells.pop(next((name for name in ("content", "value", "text") if name in cells), ""), None)
    if (name := str(role).strip().lower()) not in _ROLES:
        raise InputError(f"message {number} has the role {role!r:.40}. Use system, user, assistant or tool.")
    has_parts = isinstance(content, list) and content and all(_is_part(part) for part in content)
    is_call = content is None and ("tool_calls" in cells or "function_call" in cells)
    if not (isinstance(content, str) or has_parts or is_call):
        raise InputError(f"message {number} needs a content that is text, or a list of parts that each have a type.")
    unsent += (f"a message's {field}" for field in cells if field not in _SENT)
    return {"role": _ROLES[name], "content": content} | {n: cells[n] for n in _SENT if n in cells}


def _is_part(part: object) -> bool:
    return isinstance(part, dict) and "type" in part and (part["type"] != "text" or isinstance(part.get("text"), str))


def reply_tokens(messages: list[Message]) -> list[int]:
    """About how long the recorded reply to each of `as_turns` is. 0 where it has no text."""
    sizes: list[int] = []
    is_asked = False
    for is_reply, group in groupby(messages, lambda message: message["role"] == "assistant"):
        own = list(group)
        if not is_reply and (is_asked := any(message["role"] == "user" for message in own)):
            sizes.append(0)
        elif is_reply and is_asked:
            sizes[-1] = math.ceil(sum(len(_text(message).encode(errors="replace")) for message in own) / TOKEN_BYTES)
    return [] if _has_results(messages) else sizes


def _text(message: Message) -> str:
    content = message["content"] or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content if part["type"] == "text")


def _has_results(messages: list[Message]) -> bool:
    return any(message["role"] in ("tool", "function") for message in messages)


def as_turns(messages: list[Message], unsent: list[str]) -> list[list[Message]]:
    """What each request of the conversation adds. The recorded replies are left out, since the server makes its own.

    Results of tools answer the recorded calls only. So a conversation with any is one request, up to its last reply.
    """
    if any(message["role"] == "assistant" for message in messages):
        unsent.append("recorded replies")
    if _has_results(messages):
        last = max(index for index, message in enumerate(messages) if message["role"] != "assistant")
        return [messages[: last + 1]]
    turns: list[list[Message]] = []
    waiting: list[Message] = []
    for is_reply, group in groupby(messages, lambda message: message["role"] == "assistant"):
        waiting += [] if is_reply else group
        if any(message["role"] == "user" for message in waiting):
            turns.append(waiting)
            waiting = []
    if waiting:
        unsent.append("system messages after the user's last")
    return turns
