"""What a reasoning model writes before its answer. It is never read as the answer."""

import re

_NAMES = "think|thinking|reasoning|thought|seed:think"
_START = re.compile(
    rf"<(?:{_NAMES})>|\[THINK\]|◁think▷|<\|channel\|>analysis|<\|channel>thought|<\|(?:START_THINKING|begin_of_thought)\|>"
)
_END = re.compile(
    rf"</(?:{_NAMES})>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>|assistantfinal|<channel\|>"
    r"|<\|(?:END_THINKING|end_of_thought)\|>"
)
OPENING = "<think>"


def without_thoughts(output: str) -> str:
    """Removes thoughts. One without an end tag runs to the end, and one without a start was opened by the prompt."""
    return _START.split(_END.split(output)[-1])[0]


def shows_thought(output: str) -> bool:
    return bool(_START.search(output) or _END.search(output))


def opens_thought(prompt: str) -> bool:
    """Whether the model starts inside one."""
    return len(parts := _START.split(_END.split(prompt)[-1])) > 1 and not parts[-1].strip()
