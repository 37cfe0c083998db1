"""What a run reports, as JSON lines: the second half of the run protocol."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from storage.records import CONCLUSION, Check, Detail, Result, Sample

UNCOMMITTED = "uncommitted_changes"  # a fact
DETACHED = "detached"  # the branch of every detached commit that main does not contain
BUILD = "build"  # the fact with the build command of a run's environment
BUILD_SECONDS = "build_s"  # a fact of a run that had to build its revision
CORRECTIONS = "corrections"  # the fact that names those of a run


@dataclass(frozen=True)
class Progress:
    message: str
    fraction: float | None = None  # of this stage, not of the run
    is_build: bool = False  # a build or the wait for one, which is long enough for an experiment to show too


@dataclass(frozen=True)
class Fact:
    name: str
    value: Any


@dataclass(frozen=True)
class Resolved:
    """What only the run can know of its series: its hardware, and what `auto` turned out to be.

    A suite that is not for servers should emit one, or all workers share one series: `bench.emit(Resolved("NVIDIA
    H100", {"device": "cuda"}))`.
    """

    hardware: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # what `auto` turned out to be
    identity: dict[str, str] = field(default_factory=dict)  # hashes of inputs that came with the model
    branch: str | None = None  # of the environment's checkout, unless that counts as main
    committed_at: str | None = None  # the age of the checkout's commit, in ISO 8601
    edits: str | None = None  # the hash of the uncommitted changes that the checkout had before it was prepared


@dataclass(frozen=True)
class Caution:
    """A warning, which is shown with the run."""

    message: str
    disturbed: bool = False  # other work slowed the machine, so the timings decide nothing


@dataclass(frozen=True)
class Correction:
    """The run measured by a method that was corrected after a release."""

    name: str
    effect: str = ""  # how that changes this run's results, in words; empty if it does not
    is_used: bool = True  # else this run did nothing that it bears on


@dataclass(frozen=True)
class SwitchServer:
    """Of two launched servers, this one is wanted now. They share their devices, so the other is stopped first."""

    is_baseline: bool
    port: int  # a new one each time, so that the last start is never taken for this one


@dataclass(frozen=True)
class ServerReady:
    """The server has become healthy, so from now on the run notices by itself if it stops."""


@dataclass(frozen=True)
class End:
    """The last event. A run that stops without it has failed."""

    error: str | None = None


Event = (
    Progress
    | Fact
    | Resolved
    | Sample
    | Detail
    | Result
    | Check
    | Caution
    | Correction
    | SwitchServer
    | ServerReady
    | End
)

_TYPES: dict[str, type[Event]] = {
    "progress": Progress,
    "fact": Fact,
    "resolved": Resolved,
    "sample": Sample,
    "detail": Detail,
    "result": Result,
    "check": Check,
    "warning": Caution,
    "correction": Correction,
    "turn": SwitchServer,
    "server_ready": ServerReady,
    "end": End,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def conclusion(text: str, **data: object) -> Detail:
    """The answer to a suite's question in words, which is shown with the results."""
    return Detail("all", "all", CONCLUSION, {"text": text, **data})


def encode(event: Event) -> str:
    return json.dumps({"event": _NAMES[type(event)], **_finite(asdict(event))})


def decode(line: str | bytes) -> Event:
    """Raises ValueError for anything but an event."""
    try:
        fields = json.loads(line)
        return _TYPES[fields.pop("event")](**fields)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not an event: {line[:80]!r}") from error


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, and unknown is null."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value
