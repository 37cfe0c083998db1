"""Stands in for NVML in a worker's process. FAKE_GPUS lists NAME:GB for each."""

import os
from types import SimpleNamespace

GPUS = [each.split(":") for each in os.environ["FAKE_GPUS"].split(",")]


class NVMLError(Exception):
    pass


nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetCount = GPUS.__len__
nvmlDeviceGetHandleByIndex = int


def nvmlSystemGetDriverVersion():
    return "1.0"


def nvmlDeviceGetUUID(index):
    return f"GPU-{index}"


def nvmlDeviceGetName(index):
    return GPUS[index][0]


def nvmlDeviceGetMemoryInfo(index):
    return SimpleNamespace(total=float(GPUS[index][1]) * 1e9)


def nvmlDeviceGetComputeRunningProcesses(_index):
    return []
