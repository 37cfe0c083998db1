"""Our generative search against the usual way to batch one: `python scripts/benchmark_retrieval.py FOLDER`.

The baseline pads its queries, copies the cache for each beam, and computes the logits of all second codes. Ours is
timed with the stock model and with tuned=true, in turns with it, in float32 on the CPU.

It writes a retriever into FOLDER, unless one is there: random weights of Qwen3-0.6B's shape with Octen's vocabulary,
and a table of 30 million made-up URLs (5 GB in all). It needs 16 GB of memory.
"""

import argparse
import multiprocessing
import random
import runpy
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.compute
import pyarrow.parquet
import torch
import transformers

from bench.engines import compat, memory
from bench.engines.code_table import Table
from bench.engines.device import Placement, place
from bench.engines.padding import Padding
from bench.engines.retriever import Retriever, load_retriever
from bench.engines.retriever_folder import Sizes
from bench.measure.context import Context
from bench.measure.intervals import paired_ratio
from bench.spec.common import DEFAULT_MODEL, ModelSettings
from bench.spec.display import interval, number
from bench.suites.retrieval.searchers import Generative
from bench.suites.retrieval.starter import library_documents

ROWS, PARTS, K = 30_000_000, 8, 20
BASELINE = "baseline"
SHAPE = {"hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128}
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 8}
# The words in each query of a batch: how many queries have from so many to so many. Over 32 tokens are cut.
MIXES = {
    "web (24 of 1-4 words, 6 of 5-12, 2 of 13-40)": ((24, 1, 4), (6, 5, 12), (2, 13, 40)),
    "even (all of 3 words)": ((32, 3, 3),),
}

Search = Callable[[Sequence[str]], list[list[str]]]


def write_retriever(folder: Path, layers: int) -> None:
    sizes, rng = Sizes(), np.random.default_rng(0)
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        vocab_size=sizes.text_tokens + 2 * sizes.codes, num_hidden_layers=layers, **SHAPE, **HEADS
    )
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


def open_retriever(folder: Path, *, tuned: bool = False, table: Table | None = None) -> Retriever:
    settings = ModelSettings(model=str(folder), device="cpu", tuned=tuned)
    return load_retriever(settings, place(settings), scratch=folder, table=table)


def ours(retriever: Retriever, batch: Sequence[str]) -> list[list[str]]:
    return [each.ids for each in Generative(retriever).search(batch, K, K)]


@torch.no_grad()
def padded(retriever: Retriever, batch: Sequence[str]) -> list[list[str]]:
    body, table = retriever.model.module.base_model, retriever.table
    padding, ids = Padding.of([retriever.prompt(query) for query in batch], 0, body.device)
    hidden, past = compat.forward(body, None, input_ids=torch.tensor(ids), **padding.arguments(0, len(ids[0])))
    firsts = retriever.first_logits(hidden[:, -1]).log_softmax(-1).topk(K)
    past.reorder_cache(owners := torch.arange(len(batch) * K) // K)
    step = Padding(padding.widths[owners]).arguments(len(ids[0]), 1)
    hidden, _ = compat.forward(body, past, input_ids=retriever.sizes.text_tokens + firsts.indices.view(-1, 1), **step)
    all_seconds, lists = hidden[:, -1] @ retriever.head(1).T, []
    for codes, scores, logits in zip(firsts.indices, firsts.values, all_seconds.split(K), strict=True):
        children = [table.children(code) for code in codes.tolist()]
        seconds = (own[table.second[rows].astype(int)] for own, rows in zip(logits, children, strict=True))
        totals = torch.cat([score + each.log_softmax(0) for score, each in zip(scores, seconds, strict=True)])
        lists.append([table.url(row) for row in np.concatenate(children)[totals.topk(K).indices]])
    return lists


def open_searches(names: Sequence[str], folder: Path, program: str | None) -> dict[str, tuple[Search, torch.nn.Module]]:
    """Each with its model. They share what they can."""
    stock, searches = cache(partial(open_retriever, folder)), dict[str, tuple[Search, torch.nn.Module]]()
    for name in names:
        if name == BASELINE and program:
            theirs = runpy.run_path(program)["GRCPU"](str(folder), torch.float32)
            searches[name] = partial(_urls_of_program, theirs), theirs.lm
        else:
            retriever = open_retriever(folder, tuned=True, table=stock().table) if name == "tuned" else stock()
            searches[name] = partial(padded if name == BASELINE else ours, retriever), retriever.model.module
    return searches


def _urls_of_program(searcher: Any, batch: Sequence[str]) -> list[list[str]]:
    return [[url for url, *_ in each] for each in searcher.search(batch, K)]


def peaks_beyond_weights(name: str, folder: Path, program: str | None) -> tuple[int, int]:
    """The process's peak after one query, and after a batch; less what it held before loading, and the weights."""
    batch, cpu = queries(next(iter(MIXES.values())), 0), Placement("cpu", "float32", 0)
    assert transformers.Qwen3ForCausalLM  # which imports the model's code
    idle = psutil.Process().memory_info().rss
    memory.reset_peak(cpu)
    search, module = open_searches([name], folder, program)[name]
    for weight in module.parameters():  # they are mapped from their file, and count only once they have been read
        weight.sum()
    search(batch[:1])
    base, after_one = idle + sum(weight.nbytes for weight in module.parameters()), memory.peak_bytes(cpu)
    search(batch)
    return after_one - base, memory.peak_bytes(cpu) - base


def compare_speed(folder: Path, program: str | None, rounds: int) -> None:
    searches = {name: each for name, (each, _) in open_searches((BASELINE, "stock", "tuned"), folder, program).items()}
    for search in searches.values():
        search(["warm up", "with two queries"])
    # It takes gigabytes, and a virtual machine is slow the first time that it touches its memory.
    searches[BASELINE](queries(next(iter(MIXES.values())), 0))
    bench = Context(lambda _: None)
    for title, mix in MIXES.items():
        batches = [queries(mix, seed) for seed in range(rounds)]
        turns = [bench.interleave({name: partial(each, batch) for name, each in searches.items()}) for batch in batches]
        lists = {name: [each for turn in turns for each in turn[name][0]] for name in searches}
        seconds = {name: [turn[name][1] for turn in turns] for name in searches}
        speeds = {name: number(len(lists[name]) / sum(seconds[name])) for name in searches}
        print(f"Mix {title}. The baseline: {speeds[BASELINE]} queries/s.")
        for name in ("stock", "tuned"):
            ratio, pairs = (
                paired_ratio(seconds[BASELINE], seconds[name]),
                zip(lists[name], lists[BASELINE], strict=True),
            )
            print(
                f"  {name}: {speeds[name]} queries/s, {number(ratio.value)} times "
                f"({interval(ratio.low, ratio.high) or 'no interval'}); "
                f"{sum(one == other for one, other in pairs)} of {len(lists[name])} lists equal in order.",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="batches of 32 queries, of each mix")
    parser.add_argument("--program", help="Octen-WebGR's own CPU program, to be the baseline instead")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead, in fresh processes (Linux)")
    parser.add_argument("--layers", type=int, default=28, help="of a retriever that it writes; fewer raise the ratios")
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        if not options.folder.exists():
            fresh.apply(write_retriever, (options.folder, options.layers))
        for name in (BASELINE, "stock") if options.memory else ():
            one, batch = fresh.apply(peaks_beyond_weights, (name, options.folder, options.program))
            print(f"{name}: {one >> 20:,} MiB beyond the weights after one query, {batch >> 20:,} after a batch.")
    if not options.memory:
        print(place(ModelSettings(device="cpu")).hardware())
        compare_speed(options.folder, options.program, options.rounds)


if __name__ == "__main__":
    main()
