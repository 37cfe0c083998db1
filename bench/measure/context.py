"""What a suite's `run` is handed: a way to report, and a way to time fairly."""

import gc
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from bench.measure.machine import Neighbours
from bench.spec.events import Caution, Event, Fact, Progress, Resolved
from bench.spec.servers import Server

T = TypeVar("T")
K = TypeVar("K")

DISTURBED_CORES = 0.25  # others took this much of the cores that the run needed


class Context:
    def __init__(
        self,
        emit: Callable[[Event], None],
        *,
        seed: int = 0,
        inputs: Mapping[str, list[dict[str, Any]]] | None = None,
        cache_dir: Path = Path(),
        server: Server | None = None,
        baseline: Server | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.emit = emit
        self.inputs = inputs or {}
        self.cache_dir = cache_dir  # the worker's folder for what is built once and kept
        self.server, self.baseline = server, baseline
        self.clock = clock
        self.synchronise: Callable[[], None] = lambda: None
        self.cores_needed = 1
        self.on_accelerator = False
        self._order = random.Random(seed)
        self._neighbours = Neighbours()

    def progress(self, message: str, fraction: float | None = None) -> None:
        self.emit(Progress(message, fraction))

    def warn(self, message: str) -> None:
        self.emit(Caution(message))

    def cases_among(self, asked: int, available: int, noun: str) -> int:
        """How many are run. If that is fewer than was asked for, the run says so, and joins the series of that many."""
        if asked > available:
            self.warn(f"cases is {asked}, but there are only {available} {noun}. All of them were used.")
            self.emit(Resolved(settings={"cases": available}))
        return min(asked, available)

    def facts(self, facts: Mapping[str, object]) -> None:
        for name, value in facts.items():
            self.emit(Fact(name, value))

    def cases(self, items: Sequence[T], label: str) -> Iterator[T]:
        """The items, with progress reported before each."""
        for done, item in enumerate(items):
            self.progress(f"{label} {done + 1} of {len(items)}", done / len(items))
            yield item

    def warm_up(
        self, cases: Sequence[T], arms: Callable[[T, int], Mapping[K, Callable[[], object]]], tokens: int
    ) -> None:
        """Run `arms(case, tokens)` untimed: a few tokens of one case on a CPU, and everything on a GPU.

        GPU libraries choose a kernel the first time that they meet each shape, and whichever arm met it first
        would pay for that.
        """
        for case in self.cases(cases if self.on_accelerator else cases[-1:], "Warm-up"):
            for work in arms(case, tokens if self.on_accelerator else min(tokens, 4)).values():
                work()

    def timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """The work's value and its seconds, with the device idle at both ends."""
        with self._neighbours, _no_collection():
            self.synchronise()
            start = self.clock()
            value = work()
            self.synchronise()
            return value, self.clock() - start

    def interleave(self, arms: Mapping[K, Callable[[], T]]) -> dict[K, tuple[T, float]]:
        """Time each arm once, in random order, so that the machine's slow spells favour none."""
        return {arm: self.timed(arms[arm]) for arm in self.shuffled(list(arms))}

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._order.sample(items, len(items))

    def report_neighbours(self) -> None:
        others = self._neighbours.cores()
        if others is None or self.server:  # a server on this machine would count as another program
            return
        self.facts({"other_cpu_cores": round(others, 2)})
        spare = max(0, (os.cpu_count() or 1) - self.cores_needed)
        if others - spare > DISTURBED_CORES:
            message = (
                f"Disturbed: other programs used {others:.1f} CPU cores while this run was timed, so its "
                "timings are too slow and raise no alert. Run it again on a quiet machine."
            )
            self.emit(Caution(message, disturbed=True))


@contextmanager
def _no_collection() -> Iterator[None]:
    """A full garbage collection takes as long as several tokens, and lands on one arm by chance."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
