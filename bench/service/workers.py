"""The machines that take runs. So far that is the service's own."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass

from bench.measure.machine import cpu_name
from bench.service.gpus import Gpu


@dataclass(frozen=True)
class Worker:
    name: str
    devices: list[str]  # in words


def local_worker(gpus: Sequence[Gpu]) -> Worker:
    return Worker(
        platform.node(), [f"{cpu_name()}, {os.cpu_count()} cores", *(f"GPU {g.index}: {g.name}" for g in gpus)]
    )
