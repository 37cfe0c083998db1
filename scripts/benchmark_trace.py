"""How long a trace of a million rows takes to start, and in how much memory: `python scripts/benchmark_trace.py`.

It makes up each file, and replays it against the stub of `benchmark_client.py` until the first reply. It needs Linux.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
from benchmark_client import HEAVY, TIMEOUT_S, family, stub
from stub_server import OUTPUT_TOKENS, TTFT_SECONDS

ROWS, ROWS_PER_S, START = 1_000_000, 100, 1_800_000_000
PARTS = {"With `duration_s=2`": {"duration_s": 2}, "100,000 requests, the most": {}}


def mooncake(number: int) -> str:
    """With 24 blocks on average."""
    ids = [0, *range(1 + 10 * number, 1 + 10 * number + number % 47)]
    lengths = {"input_length": 512 * len(ids) - 100, "output_length": OUTPUT_TOKENS}
    return json.dumps({"timestamp": 1000 * number // ROWS_PER_S, **lengths, "hash_ids": ids})


def azure(number: int) -> str:
    header = "" if number else "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    moment = datetime.fromtimestamp(START + number / ROWS_PER_S, UTC)
    return f"{header}{moment:%Y-%m-%d %H:%M:%S.%f}0,{100 + number % 4000},{OUTPUT_TOKENS}"


def log(number: int) -> str:
    messages = [{"role": "user", "content": f"Where is my order {number}, and when will it come?"}]
    return json.dumps({"timestamp": START + number / ROWS_PER_S, "messages": messages, "max_tokens": OUTPUT_TOKENS})


FORMS = {"Mooncake's form": mooncake, "Azure's form": azure, "A log of short prompts": log}


def peak_megabytes(process: psutil.Process) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6


def measure(trace: Path, settings: dict[str, int]) -> str:
    """The seconds until the first request, and the sum of the processes' peaks."""
    with tempfile.TemporaryDirectory() as home, stub(HEAVY, Path(home, "log")) as (url, written):
        options = [f"--set={name}={value}" for name, value in {"url": url, "trace": trace, **settings}.items()]
        command = [sys.executable, "-m", "dashboard.main", f"--home={home}", "run", "throughput", *options]
        start = time.monotonic()
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, stdin=subprocess.DEVNULL)
        try:
            while not written.value and process.poll() is None and time.monotonic() < start + TIMEOUT_S:
                time.sleep(0.01)
            seconds = time.monotonic() - start - TTFT_SECONDS
            megabytes = sum(map(peak_megabytes, family(process))) if written.value else 0
        finally:
            process.terminate()
            said = process.communicate()[1]
    if not megabytes:
        sys.exit(f"{' '.join(command)} failed:\n{said.decode()[-1000:]}")
    return f"{seconds:.1f} s | {megabytes:.0f} MB"


def main() -> None:
    print("| File | Replayed | Time | Memory |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name, row in FORMS.items():
            with (trace := Path(folder, "trace")).open("w") as file:
                file.writelines(row(number) + "\n" for number in range(ROWS))
            for replayed, settings in PARTS.items():
                size = f"{trace.stat().st_size / 1e6:.0f} MB"
                print(f"| {name}, {size} | {replayed} | {measure(trace, settings)} |", flush=True)


if __name__ == "__main__":
    main()
