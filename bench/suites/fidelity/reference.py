"""What the fidelity suite needs of a reference, wherever that runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from bench.spec.transcripts import Step, Token

MARKUP = re.compile(r"<[^<>\s]{1,40}>")  # how special tokens are spelt
_ANCHORS = ("\n", "§", "a")


@dataclass(frozen=True)
class Reading:
    """A reply as the reference has read it."""

    prompt: list[int]
    tokens: list[int]
    steps: list[
        Step
    ]  # the reference's, one more than the tokens. Each has the reply's token, and the last an end token.


class Reference(ABC):
    name: str
    size: int | None = None  # of its vocabulary, if that is known
    is_exact: bool = False  # it runs in float32, and `read_again` does so in bfloat16

    @abstractmethod
    def prompt(self, text: str, template_options: Mapping[str, object] | None) -> list[int]:
        """A user's turn; or with None, the text without a template."""

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """With the names of special tokens."""

    @abstractmethod
    def is_end(self, token: Token) -> bool: ...

    @abstractmethod
    def read(self, prompt: Sequence[int], tokens: Sequence[int]) -> Reading: ...

    @abstractmethod
    def read_again(self, readings: Sequence[Reading]) -> Iterator[tuple[Step, Step]]:
        """Some of their steps, each beside the same step with other rounding. Nothing is read after this."""

    def piece(self, tokens: Sequence[int]) -> str:
        """Their text inside a sentence. Alone, some tokenizers would drop a leading space."""
        return self.decode([*self._anchors["a"], *tokens]).partition("a")[2]

    def split(self, text: str) -> list[int]:
        """The tokens of a text inside a sentence. Alone, some tokenizers would put a space before it."""
        for anchor, start in self._anchors.items():
            if (found := self.encode(anchor + text))[: len(start)] == start:
                return found[len(start) :]
        return self.encode(text)

    @cached_property
    def _anchors(self) -> dict[str, list[int]]:
        return {anchor: self.encode(anchor) for anchor in _ANCHORS}
