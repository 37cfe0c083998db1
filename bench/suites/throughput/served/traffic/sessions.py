"""Turns, sessions, and the interface of their sources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from bench.engines.servers.generation import Prompt
from bench.spec.events import Correction
from storage.records import Params


@dataclass(frozen=True)
class Turn:
    """One request. A later turn's prompt holds only the messages that follow the server's last reply."""

    prompt: Prompt
    output_tokens: int
    fields: dict[str, Any] = field(default_factory=dict)  # of the body, such as tools and response_format
    place: str = ""  # its line or row in the user's file, for messages
    is_made_up: bool = False  # its prompt is not kept once it has been sent, since a trace's would fill the memory
    shares_prefix: bool = False  # with other requests of its load, so that the server may have much of it cached
    cache_salt: str = ""  # where the server can be told, only requests with the same one share their cache
    fills_cache: bool = False  # in a warm-up: it is sent however few users the load has


@dataclass(frozen=True)
class Session:
    turns: tuple[Turn, ...]
    start_s: float | None = None  # from the start of the load, if the traffic has times of its own


class Traffic(Protocol):
    """A source of sessions. Each call gives prompts of which the server has cached nothing that would flatter it."""

    @property
    def frame_tokens(self) -> int:
        """The tokens that the server's template adds to each prompt."""

    @property
    def mean_turns(self) -> float:
        """Of a session."""

    def size(self, point: Params) -> int:
        """The turns of a load, or the most of them if its time bounds it."""

    def sessions(self, point: Params, count: int) -> Iterable[Session]:
        """The sessions of a new load, which have `count` turns in all.

        Users who go on for duration_s take only the first ones of a very large count. So make each as it is asked for,
        and in an order of which any first part has the whole mix.
        """

    def warm_up(self, point: Params) -> Iterator[Turn]:
        """Requests like those of the latest load, without end."""

    def corrections(self) -> Iterable[Correction]:
        """How the loads so far differ from those that earlier releases would have sent."""
