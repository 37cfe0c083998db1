"""How far the client's timings are from the truth: `python scripts/benchmark_client.py [STREAMS CHUNKS_PER_S]`.

A stub in a process of its own streams replies on a fixed schedule, and logs when it read each request and wrote each
chunk. A real `inferwatch run` measures it.
"""

import asyncio
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

TTFT_SECONDS = 0.2
OUTPUT_TOKENS = 64
LOADS = ((256, 5_000), (1024, 100_000))  # the second is meant to be too much


def event(chunk: object) -> bytes:
    body = f"data: {json.dumps(chunk)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(body), body)


def chunk(delta: dict[str, str], reason: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
    return event({"id": "c" * 40, "object": "chat.completion.chunk", "model": "stub", "choices": [choice], **more})


TOKEN = chunk({"content": " word"})


class Stub(asyncio.Protocol):
    def __init__(self, gap_seconds: float, log: Path) -> None:
        self._gap_seconds, self._log, self._request = gap_seconds, log, b""
        self._written: list[float] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._read_at, self._request = time.perf_counter(), self._request + data
        head, blank, body = self._request.partition(b"\r\n\r\n")
        if head.startswith(b"GET"):
            self._transport.write(b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"data": [{"id": "stub"}]}')
            self._transport.close()
        elif blank and len(body) == int(re.findall(rb"Content-Length: (\d+)", head)[0]):
            fields = json.loads(body)
            self._tokens, self._prompt_tokens = fields["max_tokens"], len(fields["messages"][0]["content"].split())
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            self._transport.write(head + chunk({"role": "assistant"}))
            self._schedule()

    def _schedule(self) -> None:
        due = self._read_at + TTFT_SECONDS + len(self._written) * self._gap_seconds
        asyncio.get_running_loop().call_later(due - time.perf_counter(), self._write)

    def _write(self) -> None:
        self._written.append(time.perf_counter())
        if len(self._written) < self._tokens:
            self._transport.write(TOKEN)
            self._schedule()
            return
        usage = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self._tokens}
        self._transport.write(chunk({"content": "."}, "length", usage=usage) + b"0\r\n\r\n")
        self._transport.close()
        if self._tokens == OUTPUT_TOKENS:  # the others are warm-up
            first, last = self._written[0], self._written[-1]
            with self._log.open("a") as log:
                print(1000 * (first - self._read_at), 1000 * (last - first) / (self._tokens - 1), file=log)


def serve(listener: socket.socket, gap_seconds: float, log: Path) -> None:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(lambda: Stub(gap_seconds, log), sock=listener, backlog=4096))
    loop.run_forever()


def compare(streams: int, chunks_per_s: int) -> None:
    # A stream is silent until its first token, so its chunks come a little faster than their share of the total.
    gap_seconds = max(0.001, (OUTPUT_TOKENS * streams / chunks_per_s - TTFT_SECONDS) / (OUTPUT_TOKENS - 1))
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        log = Path(folder) / "stub.log"
        (stub := multiprocessing.Process(target=serve, args=(listener, gap_seconds, log), daemon=True)).start()
        settings = {"url": f"127.0.0.1:{listener.getsockname()[1]}", "concurrency": streams, "requests": 8 * streams}
        command = [sys.executable, "-m", "dashboard.main", "--home", folder, "run", "throughput", "--json"]
        command += [f"--set={name}={value}" for name, value in (settings | {"output_tokens": OUTPUT_TOKENS}).items()]
        report = json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
        stub.kill()
        logged = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    if report["error"]:
        sys.exit(report["error"])
    found = {result["metric"]: result["value"] for result in report["results"]}
    print(
        f"{streams} streams, {found['output_tokens_per_s']:,.0f} chunks a second with the ramps, {len(logged)} requests"
    )
    for metric, truths in zip(("ttft_ms", "tpot_ms"), zip(*logged, strict=True), strict=True):
        truth, ours = median(truths), found[metric]
        print(f"  {metric}: stub {truth:.2f}, client {ours:.2f}, off by {ours - truth:+.2f} ms ({ours / truth:.4f}x)")
    print(f"  client_lag_ms: {found['client_lag_ms']:.2f}", *report["warnings"], sep="\n  ")


if __name__ == "__main__":
    for load in [(int(sys.argv[1]), int(sys.argv[2]))] if sys.argv[1:] else LOADS:
        compare(*load)
