"""Reads a stream's usual events without parsing their JSON, which would take most of the client's time.

Nearly every event differs from the one before it only in its text and a few numbers. Its shape is the rest. A shape
gets a regular expression once the backend's own reader has shown that such an event adds one chunk, and nothing else.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from bench.engines.servers.accounting import Chunk
from bench.engines.servers.reply import ReadChunk, Reply
from bench.engines.servers.sse import Event

COMMON_SIGHTINGS = 16
LONGEST_EVENT = 2000  # characters
_CHARACTERS = r'(?:[^"\\\x00-\x1f]{1,32}+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})'
_COUNT = r"[1-9][0-9]{0,8}+"  # a reader takes 0, or a huge one, for none


class _Slot(NamedTuple):
    """A part of an event that may vary."""

    before: str  # a regular expression, as `value` is
    value: str
    example: str


# In a shape, a control character stands for each slot. JSON allows none of them.
_TEXT, _RUNNING_COUNT = "\x01", "\x02"
_SLOTS = {
    _TEXT: _Slot(r'"(?:content|text|reasoning|reasoning_content)": ?"', _CHARACTERS + "{1,32}+", "example"),
    _RUNNING_COUNT: _Slot(r'"(?:completion_tokens|tokens_predicted)": ?', _COUNT, "12345"),
    "\x03": _Slot(r'"(?:prompt_tokens|total_tokens|tokens_evaluated)": ?', _COUNT, "1"),
    "\x04": _Slot(r'"(?:id|obfuscation)": ?"', r"[ !#-\[\]-~]{0,200}+", ""),
    "\x05": _Slot(r'"(?:created": ?|(?:tokens|token_ids)": ?\[)', r"(?:0|[1-9][0-9]{0,17}+)", "1"),
}
_MARKS = "".join(_SLOTS)
_ANY_SLOT = re.compile("|".join(rf'({slot.before}){slot.value}(?=[",\]}}])' for slot in _SLOTS.values()), re.ASCII)


@dataclass(frozen=True, slots=True)
class Pattern:
    # Of an HTTP chunk that holds one event. The groups are its `size` and `data`, with `text` and perhaps `count`.
    match: Callable[[bytes, int], re.Match[bytes] | None]
    is_reasoning: bool  # this and `content` are as in Chunk
    content: str | None


def pattern_for(data: str, read: ReadChunk) -> Pattern | None:
    """For events like this one, which is valid JSON. A pattern is slow to make, so only a common shape gets one."""
    if len(data) > LONGEST_EVENT:
        return None
    shape = _ANY_SLOT.sub(lambda found: found[slot := found.lastindex or 0] + _MARKS[slot - 1], data)
    return _pattern_of(shape, read) if next(_sightings(shape)) >= COMMON_SIGHTINGS else None


@lru_cache(maxsize=256)
def _sightings(shape: str) -> Iterator[int]:
    return itertools.count(1)


@lru_cache(maxsize=64)
def _pattern_of(shape: str, read: ReadChunk) -> Pattern | None:
    """None if an event of this shape does more than add its text."""
    if _TEXT not in shape or "\n" in shape:
        return None
    trial, text = Reply(0, 0), _SLOTS[_TEXT].example
    trial.take(Event("message", shape.translate({ord(mark): slot.example for mark, slot in _SLOTS.items()})), 0, read)
    if len(trial.chunks) != 1 or trial.done or trial.finish_reason or trial.tool_calls:
        return None
    count = int(_SLOTS[_RUNNING_COUNT].example) if _RUNNING_COUNT in shape else None
    is_reasoning = trial.chunks[0].is_reasoning
    if trial.chunks[0] != Chunk(0, text, count, is_reasoning, "" if is_reasoning else None):
        return None
    source = re.escape(shape) + ("" if count else "(?P<count>){0}")
    for mark, name in ((_TEXT, "text"), (_RUNNING_COUNT, "count")):  # where one comes twice, the two must be equal
        source = source.replace(mark, f"(?P<{name}>{_SLOTS[mark].value})", 1).replace(mark, f"(?P={name})")
    source = source.translate({ord(mark): slot.value for mark, slot in _SLOTS.items()})
    framed = rf"(?P<size>[0-9a-fA-F]{{1,4}})\r\ndata: ?(?P<data>{source})(?:\n\n|\r\n\r\n)\r\n"
    return Pattern(re.compile(framed.encode()).match, is_reasoning, trial.chunks[0].content)


@lru_cache(maxsize=1 << 14)
def text_in(literal: bytes) -> str:
    """From the inside of a JSON string. With the cache, the chunks of a token share one string."""
    text = literal.decode(errors="replace")
    return json.loads(f'"{text}"') if "\\" in text else text
