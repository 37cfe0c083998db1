"""This machine's NVIDIA GPUs, through NVML, which needs no torch and takes no GPU memory."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    driver: str
    name: str
    memory_gb: float | None = None


def find_gpus(allowed: Collection[int] | None) -> list[Gpu]:
    """Those that both the config and our own CUDA_VISIBLE_DEVICES allow."""
    try:
        with _nvml():
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            driver = pynvml.nvmlSystemGetDriverVersion()
            gpus = [
                Gpu(
                    index,
                    pynvml.nvmlDeviceGetUUID(handle),
                    driver,
                    pynvml.nvmlDeviceGetName(handle),
                    _memory_gb(handle),
                )
                for index, handle in enumerate(handles)
            ]
    except pynvml.NVMLError:
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in listed.split(",") if name.strip()]
        gpus = [gpu for gpu in gpus if str(gpu.index) in names or gpu.uuid.startswith(tuple(names))]
    return [gpu for gpu in gpus if allowed is None or gpu.index in allowed]


def visible(gpus: Collection[Gpu]) -> str:
    """As CUDA_VISIBLE_DEVICES takes them."""
    return ",".join(gpu.uuid for gpu in gpus)


def users_of(gpu: Gpu) -> list[int]:
    """The processes that compute on it, as far as the driver tells."""
    try:
        with _nvml():
            handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
            return [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    except pynvml.NVMLError:
        return []


def _memory_gb(handle: object) -> float | None:
    try:
        return round(float(pynvml.nvmlDeviceGetMemoryInfo(handle).total) / 1e9, 1)
    except pynvml.NVMLError:  # one that shares the machine's memory has no figure
        return None


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()
