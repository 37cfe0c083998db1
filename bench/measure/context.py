"""What a suite's `run` is handed: a way to report, and a way to time fairly."""

import gc
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from bench.measure.contention import Contention, watched
from bench.measure.machine import DISTURBED_CORES, Neighbours
from bench.measure.processes import ServerProcesses, local_port
from bench.spec.display import points_label
from bench.spec.events import Caution, Event, Fact, Progress, Resolved
from bench.spec.servers import Server
from storage.records import Params, Result

T = TypeVar("T")
K = TypeVar("K")


class Context:
    """The `bench` that a suite's `run` gets. `bench.inputs` has the rows of its input files, by setting, and
    `bench.emit` reports an event such as `Resolved`.
    """

    def __init__(
        self,
        emit: Callable[[Event], None],
        *,
        seed: int = 0,
        inputs: Mapping[str, list[dict[str, Any]]] | None = None,
        cache_dir: Path = Path(),
        server: Server | None = None,
        baseline: Server | None = None,
        previous: Sequence[Result] = (),
        measured_gpus: Sequence[str] = (),
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.emit = emit
        self.inputs = inputs or {}
        self.cache_dir = cache_dir  # the worker's folder for what is built once and kept
        self.server, self.baseline = server, baseline
        self.previous = previous  # for a run that searches: the capacities that the last one like it found
        self.measured_gpus = measured_gpus  # their UUIDs. A launched server's are hidden from this process's CUDA.
        self.clock = clock
        self.synchronise: Callable[[], None] = lambda: None
        self.cores_needed = 1
        self.on_accelerator = False
        self._order = random.Random(seed)
        self._neighbours = Neighbours()
        self._local: dict[str, ServerProcesses | None] = {}  # by url; None for a server on another machine
        self._contention: dict[tuple[tuple[str, Any], ...], list[Contention]] = {}  # by point
        self._is_watching = False

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Reports progress."""
        self.emit(Progress(message, fraction))

    def warn(self, message: str) -> None:
        """Adds a warning to the run."""
        self.emit(Caution(message))

    def cases_among(self, asked: int, available: int, noun: str) -> int:
        """How many are run. If that is fewer than was asked for, the run says so, and joins the series of that many."""
        if asked > available:
            self.warn(f"cases is {asked}, but there are only {available} {noun}. All of them were used.")
            self.emit(Resolved(settings={"cases": available}))
        return min(asked, available)

    def facts(self, facts: Mapping[str, object]) -> None:
        """Records things that may explain a change, such as versions. An alert names those that differ."""
        for name, value in facts.items():
            self.emit(Fact(name, value))

    def cases(self, items: Sequence[T], label: str) -> Iterator[T]:
        """Yields the items, and reports progress before each."""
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
        """Calls `work`, with the device idle at both ends. Returns its value and its seconds."""
        with self.watching() if self.server else self._neighbours, _no_collection():
            self.synchronise()
            start = self.clock()
            value = work()
            self.synchronise()
            return value, self.clock() - start

    def interleave(self, arms: Mapping[K, Callable[[], T]]) -> dict[K, tuple[T, float]]:
        """Times each arm once, in random order, so that a slow spell favours none. Returns each one's value and
        seconds.
        """
        return {arm: self.timed(arms[arm]) for arm in self.shuffled(list(arms))}

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._order.sample(items, len(items))

    @contextmanager
    def watching(
        self, point: Params | None = None, servers: Sequence[Server] = (), clients: Sequence[int] = ()
    ) -> Iterator[None]:
        """Goes around timed requests, to see whether others keep a server on this machine waiting for a CPU.

        `servers` replace the run's own, for a run that gives them new addresses. `clients` are its other processes.
        """
        local = [found for each in servers or (self.server, self.baseline) if each and (found := self._find(each))]
        if self._is_watching or not local:
            yield
            return
        self._is_watching = True
        try:
            with watched(local, self._contention.setdefault(tuple((point or {}).items()), []), clients):
                yield
        finally:
            self._is_watching = False

    def _find(self, server: Server) -> ServerProcesses | None:
        if server.url not in self._local:
            port = local_port(server)
            self._local[server.url] = ServerProcesses(port, is_launched=bool(server.launch)) if port else None
        return self._local[server.url]

    def report_neighbours(self) -> None:
        """Records how much CPU other programs used, and marks the run as disturbed if that slowed it."""
        others, harm = self._beside_server() if self.server else self._beside_run()
        if others is not None:
            self.facts({"other_cpu_cores": round(others, 2)})
        if harm:
            message = (
                f"Disturbed: other programs used {harm}, so its timings are too slow and raise no alert, "
                "and a ratio of two timings may be off either way. "
                "Run it again on a quiet machine."
            )
            self.emit(Caution(message, disturbed=True))

    def _beside_run(self) -> tuple[float | None, str]:
        """The cores that others used, and what that did to the run in words, if anything."""
        others, spare = self._neighbours.cores(), max(0, (os.cpu_count() or 1) - self.cores_needed)
        is_disturbed = others is not None and others - spare > DISTURBED_CORES
        return others, f"{others:.1f} CPU cores while this run was timed" if is_disturbed else ""

    def _beside_server(self) -> tuple[float | None, str]:
        """Each point is judged by itself, so that a long sweep does not hide a busy spell."""
        by_point = {point: sum(parts, Contention()) for point, parts in self._contention.items()}
        whole = sum(by_point.values(), Contention())
        slowed = {point: each for point, each in by_point.items() if each.is_disturbed}
        if not slowed and not whole.is_disturbed:
            return whole.others_cores, ""
        found, at = sum(slowed.values(), Contention()) if slowed else whole, points_label(map(dict, slowed))
        return whole.others_cores, (
            f"{found.others_cores:.1f} CPU cores{at and f' at {at}'}, and the server spent "
            f"{found.waited / (found.waited + found.ran):.0%} of its working time waiting for one"
        )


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
