"""Measures one server with guidellm and with Inferwatch, in turns: `python scripts/compare_guidellm.py GUIDELLM URL`.

GUIDELLM is that program, in an environment of its own. The server should serve the default model, whose tokenizer
guidellm needs.
"""

import json
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.measure.intervals import median
from bench.spec.common import DEFAULT_MODEL
from bench.spec.display import interval, number

ROUNDS, REQUESTS, TEXT_TOKENS, OUTPUT_TOKENS = 4, 6, 64, 24
# Matched by formula: guidellm's own "time per output token" includes the first token.
THEIR_NAMES = {
    "prompt_tokens": "prompt_tokens",
    "output_tokens": "output_tokens",
    "ttft_ms": "time_to_first_token_ms",
    "tpot_ms": "inter_token_latency_ms",
    "e2e_ms": "request_latency",
}

Rows = list[dict[str, float]]


def theirs(program: str, url: str, users: int, folder: Path) -> Rows:
    options = {
        "backend": f"kind=openai_http,target={url}",
        "tokenizer": f"kind=hf_auto,model={DEFAULT_MODEL}",
        "profile": f"kind=concurrent,streams={users}",
        "constraint": f"kind=max_requests,count={REQUESTS}",
        "data": f"kind=synthetic_text,prompt_tokens={TEXT_TOKENS},output_tokens={OUTPUT_TOKENS}",
        "seed": f"kind=static,value={secrets.randbits(30)}",  # or its later rounds would measure the prompt cache
        "output": f"kind=json,path={folder / 'theirs.json'}",
    }
    command = [program, "run", *(f"--{name}={value}" for name, value in options.items())]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    requests = json.loads((folder / "theirs.json").read_text())["benchmarks"][0]["requests"]["successful"]
    rows = [{name: request[field] for name, field in THEIR_NAMES.items()} for request in requests]
    return [row | {"e2e_ms": 1000 * row["e2e_ms"]} for row in rows]


def ours(url: str, users: int, prompt_tokens: int, folder: Path) -> Rows:
    def inferwatch(*arguments: str) -> str:
        command = [sys.executable, "-m", "dashboard.main", f"--home={folder}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    settings = {"url": url, "engine": "openai", "concurrency": users, "requests": REQUESTS}
    settings |= {"prompt_tokens": prompt_tokens, "output_tokens": OUTPUT_TOKENS}
    run = json.loads(inferwatch("run", "throughput", "--json", *(f"--set={k}={v}" for k, v in settings.items())))
    samples = f"SELECT case_id, metric, value FROM samples WHERE run_id = '{run['run_id']}' AND arm = 'request'"
    return list(json.loads(inferwatch("sql", f"PIVOT ({samples}) ON metric USING first(value)", "--format=json")))


def compare(program: str, url: str, users: int, folder: Path) -> None:
    their_rows = theirs(program, url, users, folder)
    prompt_tokens = int(their_rows[0]["prompt_tokens"])  # its length leaves the chat template out; ours does not
    our_rows: Rows = []
    for turn in range(1, 2 * ROUNDS):  # in the order ABBA, so that a slow drift favours neither
        if turn % 4 in (1, 2):
            our_rows += ours(url, users, prompt_tokens, folder)
        else:
            their_rows += theirs(program, url, users, folder)
    for name in THEIR_NAMES:
        medians = [median([row[name] for row in rows]) for rows in (their_rows, our_rows)]
        cells = (f"{number(each.value)} ({interval(each.low, each.high)})" for each in medians)
        ratio = (medians[1].value or 0) / (medians[0].value or 1)
        print(f"| {users} | `{name}` | {' | '.join(cells)} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    print("| Users | Median | guidellm | Inferwatch | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for concurrency in (1, 2):
            compare(sys.argv[1], sys.argv[2], concurrency, Path(scratch))
