"""Our generative search against Octen-WebGR's CPU program: `python scripts/benchmark_retrieval.py PROGRAM FOLDER`.

It writes a retriever into FOLDER, unless one is there: random weights of Qwen3-0.6B's shape with Octen's vocabulary,
and a table of 30 million made-up URLs (5 GB in all). Speed is measured in this process, in turns; memory in a fresh
process for each. It needs Linux and 12 GB. PROGRAM is another author's, and no part of this repository.
"""

import multiprocessing
import random
import runpy
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow.compute
import pyarrow.parquet
import torch
import transformers

from bench.engines import memory
from bench.engines.device import Placement, place
from bench.engines.retriever import load_retriever
from bench.engines.retriever_folder import Sizes
from bench.measure.intervals import paired_ratio
from bench.spec.common import DEFAULT_MODEL, ModelSettings
from bench.spec.display import interval, number
from bench.suites.retrieval.searchers import Generative
from bench.suites.retrieval.starter import library_documents

ROWS, PARTS, BATCH, K, ROUNDS = 30_000_000, 8, 32, 20, 4
SHAPE = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8}
# The words in each query of a batch: how many queries have from so many to so many. Over 32 tokens are cut.
MIXES = {
    "web (24 of 1-4 words, 6 of 5-12, 2 of 13-40)": ((24, 1, 4), (6, 5, 12), (2, 13, 40)),
    "even (all of 3 words)": ((32, 3, 3),),
}

Search = Callable[[Sequence[str]], list[list[str]]]
Opener = Callable[[str, Path], tuple[Search, torch.nn.Module]]


def write_retriever(folder: Path) -> None:
    sizes, rng = Sizes(), np.random.default_rng(0)
    torch.manual_seed(0)
    config = transformers.Qwen3Config(vocab_size=sizes.text_tokens + 2 * sizes.codes, **SHAPE, **HEADS)
    config.tie_word_embeddings = True
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(folder)
    (folder / "sid_table").mkdir()
    spacing = sizes.codes**2 // ROWS
    keys = np.arange(ROWS) * spacing + rng.integers(spacing, size=ROWS)
    for index, part in enumerate(np.array_split(keys, PARTS)):
        site, page = (pyarrow.array(rng.integers(10**n, size=len(part))).cast("string") for n in (7, 18))
        urls = pyarrow.compute.binary_join_element_wise("https://www.site", site, ".example/articles/", page, "")
        table = pyarrow.table({"sid0": part // sizes.codes, "sid1": part % sizes.codes, "url": urls})
        pyarrow.parquet.write_table(table, folder / "sid_table" / f"part-{index:05}.parquet")


def queries(mix: Sequence[tuple[int, int, int]], seed: int) -> list[str]:
    rng, words = random.Random(seed), [word for each in library_documents() for word in each.text.split()]
    return [" ".join(rng.sample(words, rng.randint(least, most))) for n, least, most in mix for _ in range(n)]


def open_ours(_program: str, folder: Path) -> tuple[Search, torch.nn.Module]:
    settings = ModelSettings(model=str(folder), device="cpu")
    searcher = Generative(load_retriever(settings, place(settings), scratch=folder))
    return lambda batch: [each.ids for each in searcher.search(batch, K, K)], searcher.retriever.model.module


def open_theirs(program: str, folder: Path) -> tuple[Search, torch.nn.Module]:
    searcher = runpy.run_path(program)["GRCPU"](str(folder), torch.float32)
    return lambda batch: [[url for url, *_ in each] for each in searcher.search(batch, K)], searcher.lm


def peaks_beyond_weights(opener: Opener, program: str, folder: Path) -> tuple[int, int]:
    """The process's peak after one query, and after a batch; less what it held before loading, and the weights."""
    batch, cpu = queries(next(iter(MIXES.values())), 0), Placement("cpu", "float32", 0)
    assert transformers.Qwen3ForCausalLM  # which imports the model's code
    idle = psutil.Process().memory_info().rss
    memory.reset_peak(cpu)
    search, module = opener(program, folder)
    for weight in module.parameters():  # they are mapped from their file, and count only once they have been read
        weight.sum()
    search(batch[:1])
    base, after_one = idle + sum(weight.nbytes for weight in module.parameters()), memory.peak_bytes(cpu)
    search(batch)
    return after_one - base, memory.peak_bytes(cpu) - base


def compare_speed(program: str, folder: Path) -> None:
    searches = {"the program": open_theirs(program, folder)[0], "ours": open_ours(program, folder)[0]}
    for search in searches.values():
        search(["warm up", "with two queries"])
    for name, mix in MIXES.items():
        seconds, equal = {who: list[float]() for who in searches}, 0
        for turn in range(ROUNDS):
            batch, found = queries(mix, turn), []
            for who in sorted(searches, reverse=turn % 2 == 1):
                start = time.perf_counter()
                found.append(searches[who](batch))
                seconds[who].append(time.perf_counter() - start)
            equal += sum(one == other for one, other in zip(*found, strict=True))
        speeds = ", ".join(f"{who} {number(BATCH * ROUNDS / sum(each))}" for who, each in seconds.items())
        ratio = paired_ratio(seconds["the program"], seconds["ours"])
        print(f"Mix {name}. Queries/s: {speeds}; {number(ratio.value)} times ({interval(ratio.low, ratio.high)}).")
        print(f"{equal} of {BATCH * ROUNDS} lists are equal in order.", flush=True)


def main(program: str, folder: Path) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        if not folder.exists():
            fresh.apply(write_retriever, (folder,))
        peaks = [fresh.apply(peaks_beyond_weights, (each, program, folder)) for each in (open_theirs, open_ours)]
    for size, theirs, ours in zip((1, BATCH), *peaks, strict=True):
        print(f"Peak beyond the weights at batch {size}: the program {theirs >> 20:,} MiB, ours {ours >> 20:,}.")
    compare_speed(program, folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
