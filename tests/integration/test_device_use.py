"""Memory, bandwidth and power. NVML is a stand-in here; the GPU check reads the real one."""

import sys
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from bench.engines import memory
from bench.measure import power
from bench.measure.power import Meter
from bench.suites.throughput.power import summarise_power
from storage.records import Sample
from tests.support.fake_gpus import pynvml
from tests.support.helpers import events_of, eventually, only, result, warnings
from tests.support.models import CPU, TINY, TOKENS, load

TABLE_BYTES = 4 * TOKENS * TINY["hidden_size"]


@pytest.mark.parametrize("tied", [True, False])
def test_a_step_reads_every_weight_but_the_input_table(tiny, tied):
    model = load(tiny(tie_word_embeddings=tied))
    assert memory.weight_bytes(model) == 4 * model.module.num_parameters() - TABLE_BYTES * (not tied)


def test_what_a_mixture_of_experts_reads_is_unknown(tiny):
    assert memory.weight_bytes(load(tiny("mixtral"))) is None


def test_bandwidth_use_follows_its_formula(tiny):
    events = events_of("throughput", model=tiny(), prompt_tokens=20, concurrency=3, output_tokens=10, repeats=1)
    # Keys and values, of 2 layers, 2 heads and 8 floats, for 3 sequences that are 25 tokens long on average.
    step_bytes = memory.weight_bytes(load(tiny())) + 2 * 2 * 2 * 8 * 4 * 3 * 25
    per_second = step_bytes / (result(events, "tpot_ms", method="greedy").value / 1000)
    expected = per_second / (1e9 * result(events, "bandwidth_gb_per_s").value)
    assert result(events, "bandwidth_use", method="greedy").value == pytest.approx(expected)
    assert not [sample for sample in only(Sample, events) if sample.metric.startswith("gpu_")]


def test_the_peak_keeps_what_was_freed_since_the_reset_and_nothing_earlier():
    torch.ones(150_000_000)
    if not memory.reset_peak(CPU):
        pytest.skip("this system cannot reset a process's peak memory")
    before = memory.peak_bytes(CPU)
    torch.ones(50_000_000)
    assert memory.peak_bytes(CPU) - before == pytest.approx(200e6, rel=0.2)


def unsupported(*_):
    raise OSError


@pytest.mark.parametrize(
    ("reasons_call", "others"),
    [
        ("nvmlDeviceGetCurrentClocksEventReasons", {}),
        ("nvmlDeviceGetCurrentClocksThrottleReasons", {"nvmlDeviceGetCurrentClocksEventReasons": unsupported}),
        ("nvmlDeviceGetCurrentClocksThrottleReasons", {}),
    ],
    ids=["CUDA 14", "an old driver", "old bindings"],
)
def test_the_meter_sums_energy_over_the_runs_gpus_and_leaves_out_what_it_cannot_read(monkeypatch, reasons_call, others):
    millijoules, polled = count(0, 1000), []
    nvml = SimpleNamespace(
        NVMLError=OSError,
        NVML_CLOCK_SM=1,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=str,
        nvmlDeviceGetEnforcedPowerLimit=unsupported,
        nvmlDeviceGetTotalEnergyConsumption=lambda _: next(millijoules),
        nvmlDeviceGetClockInfo=lambda gpu, _: {"GPU-a": 1000, "GPU-b": 2000}[gpu],
        **{reasons_call: lambda gpu: polled.append(gpu) or {"GPU-a": 0x1, "GPU-b": 0x4}[gpu]},
        **others,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    meter = Meter(["GPU-a", "GPU-b"], pytest.fail)
    with meter.reading() as readings:
        eventually(lambda: polled)
    assert readings.items() >= {"gpu_joules": 4, "gpu_clock_mhz": 1500, "gpu_throttled": 0.5}.items()
    assert meter.facts() == {}


def test_work_that_ends_before_the_first_poll_has_a_clock_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", pynvml)
    monkeypatch.setenv("FAKE_GPUS", "H100:85")
    monkeypatch.setattr(power, "POLL_SECONDS", 3600)
    with Meter(["GPU-0"], pytest.fail).reading() as readings:
        pass
    assert readings["gpu_clock_mhz"] == 1000


@pytest.mark.parametrize(("seconds", "watts", "joules"), [(2, 150, 3), (0.2, None, None)])
def test_energy_is_unknown_over_too_short_a_time(seconds, watts, joules):
    raw = {"gpu_joules": 300, "gpu_seconds": seconds, "gpu_tokens": 100, "gpu_throttled": 0.5}
    found = list(summarise_power([Sample("c", "arm", name, value) for name, value in raw.items()], "arm", {}, {}))
    assert (result(found, "power_w").value, result(found, "joules_per_token").value) == (watts, joules)
    assert "50% of the time" in warnings(found)
