"""Counts what a decoding step does, from a Chrome trace of torch.profiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

STEPS_SPAN = "decoding steps"
_CALLS, _ON_DEVICE = ("cuda_runtime", "cuda_driver"), ("kernel", "gpu_memcpy", "gpu_memset")  # Kineto's categories


@dataclass(frozen=True)
class PerStep:
    operators: float
    launches: float  # of single kernels
    graph_launches: float
    copies: float
    synchronisations: float
    kernels: float  # that ran, those of graphs included
    device_ms: float


def per_step(events: Sequence[Mapping[str, Any]], steps: int) -> PerStep:
    """Calls count only inside the steps' span, since the profiler itself synchronises when it stops."""

    def of(*categories: str) -> list[Mapping[str, Any]]:
        return [each for each in events if each.get("cat") in categories]

    (span,) = (each for each in of("user_annotation") if each["name"] == STEPS_SPAN)
    names = [each["name"] for each in of(*_CALLS) if span["ts"] <= each["ts"] <= span["ts"] + span["dur"]]
    calls = (sum(word in name for name in names) for word in ("LaunchKernel", "GraphLaunch", "Memcpy", "Synchronize"))
    totals = len(of("cpu_op")), *calls, len(of("kernel")), sum(each["dur"] for each in of(*_ON_DEVICE)) / 1000
    return PerStep(*(total / steps for total in totals))
