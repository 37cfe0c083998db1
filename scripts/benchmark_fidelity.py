"""How often `faithful` gives the right verdict on real llama.cpp, and how our KL compares with llama-perplexity's.

    python scripts/benchmark_fidelity.py FOLDER [--prompts FILE --pool 32]

It needs llama-server, llama-quantize and llama-perplexity on the PATH, and writes any missing GGUF files into FOLDER.
Each deployment answers a pool of prompts once, the reference scores that once, and the verdict is then given for random
draws from the pool. So the draws overlap, and they are no more varied than the pool.
"""

import argparse
import random
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from bench.engines.device import place
from bench.engines.servers.generation import Output
from bench.importers.prompts import read_prompts
from bench.measure.context import Context
from bench.measure.samples import cases
from bench.runner.servers import RunServers
from bench.spec.common import DEFAULT_MODEL, ModelSettings
from bench.spec.environments import Environment
from bench.spec.servers import Server
from bench.suites.divergence import kl_of_tops
from bench.suites.fidelity.local_reference import LocalReference
from bench.suites.fidelity.reference import Reading
from bench.suites.fidelity.scoring import Written, score
from bench.suites.fidelity.served.run import write
from bench.suites.fidelity.server_reference import server_reference
from bench.suites.fidelity.settings import CANDIDATES, OnAServer
from bench.suites.fidelity.summary import ARM
from bench.suites.fidelity.tally import Tally
from bench.suites.fidelity.verdict import verdict
from storage.records import Sample

# The weights, and more arguments for the server. F32 holds the values of f16, and some builds run it much faster.
DEPLOYMENTS = {
    "f16": ("f16", ""),
    "Q8_0": ("Q8_0", ""),
    "Q4_0": ("Q4_0", ""),
    "RoPE base 10,000": ("F32", "--rope-freq-base 10000"),
    "Repetition penalty 1.1": ("F32", "--repeat-penalty 1.1"),
    "Another template": ("F32", "--chat-template chatml"),
}
DRAWS = 1000
CHUNK, CHUNKS = 256, 2  # of llama-perplexity, which scores the second half of each
READINGS: dict[tuple[tuple[int, ...], ...], Reading] = {}


class RememberingReference(LocalReference):
    """Most replies have the same tokens whether the server gives them or they are found from the text."""

    def __init__(self) -> None:
        settings = ModelSettings(device="cpu")
        super().__init__(settings, place(settings), "float32", Context(lambda _: None))

    def read(self, prompt: Sequence[int], tokens: Sequence[int]) -> Reading:
        if (key := (tuple(prompt), tuple(tokens))) not in READINGS:
            READINGS[key] = super().read(prompt, tokens)
        return READINGS[key]


def write_weights(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (f16 := folder / "f16.gguf").exists():
        subprocess.run([sys.executable, "-m", "tests.support.gguf_file", DEFAULT_MODEL, f16], check=True)
    for kind in ("F32", "Q8_0", "Q4_0"):
        if not (path := folder / f"{kind}.gguf").exists():
            subprocess.run(["llama-quantize", f16, path, kind], check=True, capture_output=True)


@contextmanager
def launched(options: argparse.Namespace, name: str) -> Iterator[Server]:
    weights, more = DEPLOYMENTS[name]
    model = shlex.quote(str(options.folder / f"{weights}.gguf"))
    launch = f"llama-server -m {model} --host 127.0.0.1 --port {{port}} -t {options.threads} -c 4096 {more}"
    log = options.folder / "fidelity.log"
    with closing(RunServers([Server(name=name, launch=launch)], Environment(), [], log, [])) as host:
        yield host.servers[0]


def as_text(written: Written) -> Written:
    """As a provider without log-probabilities would send it."""
    replies = [
        (prompt, point, Output(each.text, each.has_ended, prompt_tokens=each.prompt_tokens))
        for prompt, point, each in written.replies
    ]
    return replace(written, replies=replies, has_prompt_ids=False)


def tallies(written: Written) -> dict[str, Tally]:
    found = score(written, RememberingReference(), Context(lambda _: None))
    return {case: Tally(**row) for case, row in cases([e for e in found if isinstance(e, Sample)], ARM, {}).items()}


def row(name: str, pool: dict[str, Tally], drawn: int) -> str:
    rng, every = random.Random(0), pool.values()
    verdicts = [verdict({case: pool[case] for case in rng.sample(list(pool), drawn)}) for _ in range(DRAWS)]
    tokens, kl_tokens = sum(each.tokens for each in every), sum(each.kl_tokens for each in every)
    figures = (
        f"{sum(each.agreed for each in every) / tokens:.1%}",
        f"{sum(each.margin for each in every) / tokens:.2g}",
        f"{sum(each.kl for each in every) / kl_tokens:.2g}" if kl_tokens else "",
        f"{fmean(passed for passed, _ in verdicts):.1%}",
        *(f"{fmean(cause in message for _, message in verdicts):.1%}" for cause in ("template", "penalty")),
    )
    return f"| {name} | {' | '.join(figures)} |"


def against_perplexity(options: argparse.Namespace, settings: OnAServer, text: str) -> Iterator[str]:
    """Both tools on the same tokens. The server reads them as a reference would, cut to a deployment's candidates."""
    (text_file := options.folder / "fidelity.txt").write_text(text)
    logits, reference = options.folder / "fidelity.logits", RememberingReference()
    common = ["-f", text_file, "-c", str(CHUNK), "--chunks", str(CHUNKS), "-t", str(options.threads)]

    def perplexity(weights: str, *more: str) -> str:
        command = ["llama-perplexity", "-m", options.folder / f"{weights}.gguf", "--kl-divergence-base", logits]
        done = subprocess.run([*command, *common, *more], check=True, capture_output=True, text=True)
        return done.stdout + done.stderr

    perplexity("f16")
    tokens, half = reference.encode(text), CHUNK // 2 + 1
    chunks = [tokens[start : start + CHUNK - 1] for start in range(0, CHUNK * CHUNKS, CHUNK)]
    exact = [step for each in chunks for step in reference.read(each[:half], each[half:]).steps]
    for weights in ("Q8_0", "Q4_0"):
        # From 32 tokens a call it would use BLAS, which does not quantise the activations as decoding does.
        printed = perplexity(weights, "--kl-divergence", "-ub", "16")
        kl, same = (re.findall(rf"{label}:\s+([\d.]+)", printed)[-1] for label in (r"Mean\s+KLD", "Same top p"))
        with (
            launched(options, weights) as server,
            server_reference(settings, Context(lambda _: None, baseline=server)) as served,
        ):
            steps = [step for each in chunks for step in served.read(each[:half], each[half:]).steps]
        cut = [replace(step, chosen=step.top[0], top=step.top[:CANDIDATES]) for step in steps]
        ours = fmean(map(kl_of_tops, exact, cut))
        agreed = fmean(one.top[0].id == other.top[0].id for one, other in zip(exact, cut, strict=True))
        yield f"| {weights} | {ours:.3g} | {float(kl):.3g} | {agreed:.1%} | {float(same):.1f}% |"
    logits.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prompts", type=Path, help="without it, the 16 built-in prompts are the pool")
    parser.add_argument("--pool", type=int, default=32, help="prompts in the pool")
    parser.add_argument("--drawn", type=int, default=16, help="prompts in a draw, and at most half of the pool")
    parser.add_argument("--output-tokens", type=int, default=40)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    write_weights(options.folder)
    inputs = {"prompts": read_prompts(options.prompts)} if options.prompts else {}
    settings = OnAServer(
        server="llama", reference=DEFAULT_MODEL, cases=options.pool, output_tokens=options.output_tokens
    )
    print("| Deployment | Agreement | Mean margin | KL | Draws that pass | Name a template | Name a penalty |")
    text = ""
    for name in DEPLOYMENTS:
        with launched(options, name) as server:
            written = write(settings, Context(lambda _: None, inputs=inputs, server=server))
        drawn = min(options.drawn, len(written.replies) // 2)
        print(row(name, tallies(written), drawn))
        print(row(f"{name}, text only", tallies(as_text(written)), drawn), flush=True)
        text = text or "\n\n".join(f"{prompt.text}\n{each.text}" for prompt, _, each in written.replies)
    print("\n| Weights | Our KL | llama-perplexity's | Our agreement | llama-perplexity's |")
    for line in against_perplexity(options, settings, text):
        print(line, flush=True)


if __name__ == "__main__":
    main()
