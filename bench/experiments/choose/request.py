"""What someone asks for when they ask to choose among options."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from bench.spec.quantities import DEFAULT_MARGIN

DEFAULT_ROUNDS = 10


@dataclass(frozen=True)
class ChooseRequest:
    """Starts what `choose` does. Takes a list of `benchmarks`, and a list of `options`, each the text of an `--option`
    or a list of its words; optionally `settings`, `margin`, `metrics` as a list of `NAME[=MARGIN]`, `max_rounds`,
    `max_time`, `worker` and `needs`."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 - as the body of an API request
    kind: ClassVar[str] = "choice"

    benchmarks: list[str]  # each a suite or a benchmark
    options: list[str | list[str]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # KEY, for each benchmark that has it, or BENCHMARK.KEY
    margin: str = DEFAULT_MARGIN
    metrics: list[str] = field(default_factory=list)  # each NAME or NAME=MARGIN
    max_rounds: int = DEFAULT_ROUNDS
    max_time: str | None = None
    worker: str | None = None
    needs: dict[str, Any] = field(default_factory=dict)
    folder: str | None = None  # from which relative paths start. Only the owner's is used.
