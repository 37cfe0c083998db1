"""Stands in for NVML. FAKE_GPUS lists NAME:GB for each card, or NAME:GB:STATE; or is one error, such as UNKNOWN.

A state is an error, `MIG`, or the card's bus. FAKE_GPUS may also name a file with that text, which a test can change.
"""

import os
from pathlib import Path
from types import SimpleNamespace

NVML_ERROR_NOT_SUPPORTED = 3
NVML_ERROR_NO_PERMISSION = 4
NVML_ERROR_DRIVER_NOT_LOADED = 9
NVML_ERROR_LIBRARY_NOT_FOUND = 12
NVML_ERROR_FUNCTION_NOT_FOUND = 13
NVML_ERROR_GPU_IS_LOST = 15
NVML_ERROR_LIB_RM_VERSION_MISMATCH = 18
NVML_ERROR_UNKNOWN = 999
NVML_DEVICE_MIG_ENABLE = 1
NVML_CLOCK_SM = 1


class NVMLError(Exception):
    def __init__(self, name):
        super().__init__(name)
        self.value = globals()[f"NVML_ERROR_{name}"]


def _text():
    given = os.environ["FAKE_GPUS"]
    return Path(given).read_text() if given.startswith("/") else given


def _cards():
    return [[*each.split(":"), ""] for each in _text().split(",") if each]


def _raise_if_error(state):
    if f"NVML_ERROR_{state}" in globals():
        raise NVMLError(state)


def nvmlInit():
    _raise_if_error(_text())


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    _raise_if_error(_cards()[index][2])
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    return nvmlDeviceGetHandleByIndex(int(uuid.removeprefix("GPU-")))


def nvmlDeviceGetClockInfo(index, _clock):
    return 1000 + index


def nvmlSystemGetDriverVersion():
    return "1.0"


def nvmlDeviceGetUUID(index):
    return f"GPU-{index}"


def nvmlDeviceGetName(index):
    return _cards()[index][0]


def nvmlDeviceGetMigMode(index):
    if _cards()[index][2] != "MIG":
        raise NVMLError("NOT_SUPPORTED")
    return [NVML_DEVICE_MIG_ENABLE, NVML_DEVICE_MIG_ENABLE]


def nvmlDeviceGetPciInfo(index):
    return SimpleNamespace(busId=f"00000000:{int(_cards()[index][2] or index):02X}:00.0")


def nvmlDeviceGetMemoryInfo(index):
    _raise_if_error(_cards()[index][1])
    return SimpleNamespace(total=float(_cards()[index][1]) * 1e9)


def nvmlDeviceGetComputeRunningProcesses(_index):
    return []
