"""A machine that takes runs, and its lease on what one run needs."""

import os
import platform
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import bench
from bench.measure.machine import cpu_name, memory_gb
from bench.runner import kept
from bench.runner.executor import execute
from bench.runner.gpus import Gpu, Inventory, find_gpus
from bench.runner.locks import Reservation, Waiting, reserve
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.spec.errors import InputError
from bench.spec.events import Progress
from bench.spec.light import cannot_load_models
from bench.spec.registry import load_suite, suite_names

if TYPE_CHECKING:  # taking a run needs none of the config's libraries
    from bench.config.load import Config


@dataclass(frozen=True)
class Worker:
    name: str
    cpu: str  # its model and its number of cores
    memory_gb: float
    gpus: tuple[Gpu, ...] = ()
    tags: tuple[str, ...] = ()
    version: str = bench.__version__
    methods: dict[str, list[int]] = field(default_factory=dict)  # the versions of each suite's forms
    is_local: bool = False  # the service's own machine
    away_since: datetime | None = None
    gpu_problems: tuple[str, ...] = ()  # why it has GPUs that runs cannot use
    cannot_load_models: str = ""  # why its own Python cannot, with the remedy

    @property
    def devices(self) -> list[str]:
        """Its CPU, its GPUs and their problems, in words."""
        gpus = (
            f"GPU {gpu.index}: {gpu.name}" + (f", {gpu.memory_gb:.0f} GB" if gpu.memory_gb else "") for gpu in self.gpus
        )
        return [f"{self.cpu}, {self.memory_gb:.0f} GB", *gpus, *self.gpu_problems]

    @property
    def kinds(self) -> list[str]:
        """Its kinds of hardware: each GPU model, then the CPU."""
        return list(dict.fromkeys([*(gpu.name for gpu in self.gpus), self.cpu]))

    def to_json(self) -> dict[str, Any]:
        """The description that a worker sends, and that the database stores."""
        return {name: value for name, value in asdict(self).items() if name not in ("is_local", "away_since")}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Worker":
        """Also reads a worker of another release, which is listed but given no runs."""
        known = Gpu.__dataclass_fields__.keys()
        gpus = tuple(Gpu(**{name: gpu[name] for name in known & gpu.keys()}) for gpu in data["gpus"])
        plain = {name: data[name] for name in ("name", "cpu", "memory_gb", "version", "methods")}
        plain["cannot_load_models"] = data.get("cannot_load_models", "")
        return cls(**plain, gpus=gpus, tags=tuple(data["tags"]), gpu_problems=tuple(data.get("gpu_problems", ())))


def this_machine(name: str, inventory: Inventory, tags: Sequence[str], *, is_local: bool) -> Worker:
    methods = {name: method_of(name) for name in suite_names()}
    cpu = f"{cpu_name()}, {os.cpu_count()} cores"
    return Worker(
        name,
        cpu,
        memory_gb(),
        inventory.gpus,
        tuple(tags),
        methods=methods,
        is_local=is_local,
        gpu_problems=inventory.problems,
        cannot_load_models=cannot_load_models(),
    )


def own_worker(config: "Config") -> Worker:
    return this_machine(platform.node(), find_gpus(config.gpus), config.tags, is_local=True)


def method_of(name: str) -> list[int]:
    """The versions of a suite's forms, or none if the suite cannot be loaded."""
    try:
        suite = load_suite(name)
    except InputError:
        return []
    return [form.version for form in (suite, suite.served) if form]


class Lease(Protocol):
    """All that a run needs on some worker, reserved. Every run is executed through one."""

    def execute(
        self, spec: RunSpec, log: Path, cancel: threading.Event, on_progress: Callable[[Progress], None]
    ) -> Outcome: ...

    def release(self) -> None: ...


@dataclass(frozen=True)
class LocalLease:
    reservation: Reservation
    cache_dir: Path
    experiment_id: str | None = None  # of its run

    def execute(
        self, spec: RunSpec, log: Path, cancel: threading.Event, on_progress: Callable[[Progress], None]
    ) -> Outcome:
        gpus = self.reservation.gpus
        return execute(spec, gpus, log=log, cache_dir=self.cache_dir, cancel=cancel, on_progress=on_progress)

    def release(self) -> None:
        kept.release(self.experiment_id, self.reservation)


def lease_here(spec: RunSpec, gpus: Sequence[Gpu], cache_dir: Path, *, is_remote: bool = False) -> LocalLease | Waiting:
    """Reserves what the run needs on this machine, unless its experiment has kept that for it."""
    slots = kept.slots_for(spec) or reserve(spec.all_resources, gpus, is_remote=is_remote)
    return slots if isinstance(slots, Waiting) else LocalLease(slots, cache_dir, spec.experiment_id)
