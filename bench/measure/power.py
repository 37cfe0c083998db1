"""Energy, clocks and throttling of a run's NVIDIA GPUs, through NVML."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean
from typing import Any

POLL_SECONDS = 0.1
# NVML's reasons for a lower clock: the power cap, a hardware slowdown, heat (two kinds) and the power brake.
# Being idle, or held at a clock that someone set, is no throttling.
THROTTLED = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


class Meter:
    """What it cannot read is left out of its readings; without GPUs, that is everything."""

    def __init__(self, uuids: Sequence[str], warn: Callable[[str], None]) -> None:
        self._handles: list[Any] = []
        if not uuids:
            return
        try:
            import pynvml

            self._nvml = pynvml
            pynvml.nvmlInit()
            self._handles = [pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in uuids]
        except Exception as error:
            warn(f"Power and clocks were not measured ({error}). They need NVML: pip install nvidia-ml-py")

    def facts(self) -> dict[str, float]:
        limits = self._each("nvmlDeviceGetEnforcedPowerLimit")
        return {"gpu_power_limit_w": sum(limits) / 1000} if limits else {}

    @contextmanager
    def reading(self) -> Iterator[dict[str, float]]:
        """Yields a dict that is filled on leaving: gpu_joules and gpu_seconds, gpu_clock_mhz, gpu_throttled."""
        readings: dict[str, float] = {}
        if not self._handles:
            yield readings
            return
        clocks: list[int] = []
        reasons: list[int] = []
        stop = threading.Event()

        def read_clocks() -> None:
            clocks.extend(self._each("nvmlDeviceGetClockInfo", self._nvml.NVML_CLOCK_SM))
            reasons.extend(self._clock_reasons())

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                read_clocks()

        (poller := threading.Thread(target=poll, daemon=True)).start()
        before, start = self._each("nvmlDeviceGetTotalEnergyConsumption"), time.perf_counter()
        try:
            yield readings
            after, end = self._each("nvmlDeviceGetTotalEnergyConsumption"), time.perf_counter()
        finally:
            stop.set()
            poller.join()
        if not clocks:  # a fast generation ends before the first poll
            read_clocks()
        if before and after:
            readings |= {"gpu_joules": (sum(after) - sum(before)) / 1000, "gpu_seconds": end - start}
        if clocks:
            readings["gpu_clock_mhz"] = fmean(clocks)
        if reasons:
            readings["gpu_throttled"] = fmean(bool(reason & THROTTLED) for reason in reasons)

    def _clock_reasons(self) -> list[int]:
        """Older drivers and bindings have only the second call, and CUDA 14 removes it."""
        reasons = self._each("nvmlDeviceGetCurrentClocksEventReasons")
        return reasons or self._each("nvmlDeviceGetCurrentClocksThrottleReasons")

    def _each(self, function: str, *arguments: int) -> list[int]:
        if self._handles and hasattr(self._nvml, function):
            with suppress(self._nvml.NVMLError):
                return [getattr(self._nvml, function)(handle, *arguments) for handle in self._handles]
        return []
