"""What a request for a generation asks, and what may come of it, on any kind of server."""

from dataclasses import dataclass, field
from typing import Any

from bench.spec.errors import RunError
from bench.spec.transcripts import TOP, Step

Messages = tuple[dict[str, Any], ...]  # in OpenAI's format
Prompt = str | list[int] | Messages


def as_messages(prompt: Prompt) -> Messages:
    """Text is one turn of a user."""
    return prompt if isinstance(prompt, tuple) else ({"role": "user", "content": prompt},)


@dataclass(frozen=True)
class Options:
    """What all the requests of a run have in common. A backend changes them when the server refuses one."""

    chat: bool = True
    may_drop_chat: bool = False  # for plain completions, if the model has no chat template
    temperature: float = 0.0
    ignore_eos: bool = False
    show_special_tokens: bool = False  # so that each token makes a chunk, where the server can be told
    keep_sampling: bool = False  # the server's own penalties and other defaults apply, as they do for its users
    top_logprobs: int = TOP  # the candidates to ask for at each step, where the server may limit them
    use_cache: bool = False  # only llama.cpp's own routes can be told
    extra_body: dict[str, Any] = field(default_factory=dict)  # the user's fields. None removes one of ours.
    limit_field: str = "max_tokens"
    fewest_tokens: int = 1  # that the server lets a request ask for
    left_out: frozenset[str] = frozenset()  # our fields that the server has refused

    @property
    def can_be_greedy(self) -> bool:
        return "temperature" not in self.left_out


@dataclass(frozen=True)
class Generation:
    prompt: Prompt
    limit: int  # on the output tokens
    stream: bool = False
    logprobs: bool = False
    fields: dict[str, Any] = field(default_factory=dict)  # of this request alone, such as a seed


@dataclass(frozen=True)
class Refusal:
    """A request that failed."""

    status: int | None  # 200 if it failed inside a stream, and None if nothing answered
    error: str  # in our words
    complaint: str = ""  # in the server's, which may quote the prompt
    retry_after: float | None = None


class Refused(RunError):
    def __init__(self, message: str, refusal: Refusal) -> None:
        super().__init__(message)
        self.refusal = refusal


@dataclass(frozen=True)
class Completion:
    text: str  # with any reasoning in front, in <think> tags
    is_cut_off: bool
    tokens: int | None


@dataclass(frozen=True)
class Output:
    """A greedy reply, with all that its deployment tells of its tokens. Unknown is None, or empty."""

    text: str  # as it was written: with any reasoning, but perhaps without special tokens
    has_ended: bool = False  # with an end token
    ids: list[int] | None = None  # all of them
    steps: list[Step] = field(default_factory=list)  # its tokens with their candidates
    prompt_tokens: int | None = None
    reasoning: str = ""  # the start of the text, if the server sent that apart
