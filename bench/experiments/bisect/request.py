"""What someone asks for when they ask for a bisection."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

DEFAULT_RUNS = 240


@dataclass(frozen=True)
class BisectRequest:
    """Starts what `bisect` does. Takes a `target`, which is the id of an alert or an incident; or a benchmark with
    `good` and `bad`, or with `revisions`. Optionally `metric`, `settings`, `max_runs`, `worker` and `needs`."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 - as the body of an API request
    kind: ClassVar[str] = "bisection"

    target: str
    good: str | None = None
    bad: str | None = None
    revisions: list[str] = field(default_factory=list)  # the good one first, and the bad one last
    metric: str | None = None  # or a check. None: whatever is most clearly worse.
    settings: dict[str, Any] = field(default_factory=dict)
    max_runs: int = DEFAULT_RUNS
    worker: str | None = None
    needs: dict[str, Any] = field(default_factory=dict)
    folder: str | None = None  # from which relative paths start. Only the owner's is used.
