"""Profiles greedy decoding steps at batch 1: writes torch.profiler's tables and a Chrome trace."""

import gzip
import json
import random
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from bench.decoding.stream import decode
from bench.engines import memory
from bench.engines.model import Model

from .check import Setup, require
from .models import load
from .trace import STEPS_SPAN, per_step

PROMPT_TOKENS = 128
TIMED_STEPS, PROFILED_STEPS = 32, 8
TABLE_ROWS = 30


def profile_steps(setup: Setup, tuned: bool) -> Iterator[str]:
    arm, lines = "tuned" if tuned else "stock", []
    model, placement = load(setup, tuned=tuned)
    first_ms, _, wall_ms = (_step_ms(model) for _ in range(3))
    lines.append(f"wall time: {wall_ms:.2f} ms a step in {placement.dtype}; {first_ms:.2f} at lengths not met before")
    weights, bandwidth = memory.weight_bytes(model), memory.read_bandwidth(placement)
    if weights and bandwidth:
        floor_ms = 1000 * weights / bandwidth
        lines.append(f"floor: {floor_ms:.3f} ms, for {weights / 1e6:.0f} MB of weights at {bandwidth / 1e9:.0f} GB/s")
    yield from lines  # before the profiler, which some machines do not allow
    profiler = _profiled(model, has_gpu=bool(setup.gpus))
    profiler.export_chrome_trace(str(trace := setup.folder / "trace.json"))
    (setup.out / f"trace-{arm}.json.gz").write_bytes(gzip.compress(trace.read_bytes()))
    step = per_step(json.loads(trace.read_bytes())["traceEvents"], PROFILED_STEPS)
    counted = [f"host: {step.operators:g} operators a step, nested ones included"]
    if step.kernels:
        counted += [
            f"calls: {step.launches:g} kernel launches, {step.graph_launches:g} graph launches, {step.copies:g} copies "
            f"and {step.synchronisations:g} synchronisations a step",
            f"device: {step.kernels:g} kernels in {step.device_ms:.2f} ms a step, {step.device_ms / wall_ms:.0%} of "
            "the wall time",
        ]
    yield from counted
    averages, orders = profiler.key_averages(), ["self_device_time_total"] if step.kernels else []
    tables = [
        f"\n{PROFILED_STEPS} steps, by {order}:\n{averages.table(order, TABLE_ROWS, max_name_column_width=90)}"
        for order in (*orders, "self_cpu_time_total")
    ]
    (setup.out / f"profile-{arm}.txt").write_text("\n".join([*lines, *counted, *tables]))
    if setup.gpus:
        require(step.kernels, "the profiler saw no kernel; CUPTI may be missing or forbidden here")
        require(step.graph_launches == tuned, f"a step launches {step.graph_launches:g} graphs")


def _after_prompt(model: Model) -> Iterator[int]:
    """Each further token is one step. It arrives on the host, so the device is idle between steps."""
    next(stream := decode(model.reader(), random.Random(0).choices(model.ordinary_tokens, k=PROMPT_TOKENS)))
    next(stream)  # which fills the static cache
    return stream


def _step_ms(model: Model) -> float:
    stream, start = _after_prompt(model), time.perf_counter()
    list(islice(stream, TIMED_STEPS))
    return 1000 * (time.perf_counter() - start) / TIMED_STEPS


def _profiled(model: Model, *, has_gpu: bool) -> Any:
    stream = _after_prompt(model)
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if has_gpu else [ProfilerActivity.CPU]
    with profile(activities=activities) as profiler, record_function(STEPS_SPAN):
        list(islice(stream, PROFILED_STEPS))
    return profiler
