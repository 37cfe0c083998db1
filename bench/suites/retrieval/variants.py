"""Loads the variant that is measured, and the reference that it is compared with."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import torch

from bench.engines.device import Placement
from bench.engines.embedder import load_embedder
from bench.engines.retriever import load_retriever
from bench.engines.retriever_folder import REFERENCE_FILE, Reference, read_references
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Correction
from bench.suites.loading import report_model
from bench.suites.retrieval.searchers import Dense, Generative, Searcher
from bench.suites.retrieval.settings import REFERENCE, VARIANT, Settings
from bench.suites.retrieval.starter import with_starter_built
from storage.records import Sample

DOCUMENT_BATCH = 32
# The margin that rounding may open between two scores: of log-probabilities, and of similarities of unit vectors.
# These are rules of thumb: a model may amplify rounding beyond them.
_TIES = {"float32": (1e-3, 2e-5), "float16": (0.125, 1.25e-3), "bfloat16": (1.0, 0.01), "int8": (1.0, 0.01)}


@dataclass(frozen=True)
class Variants:
    variant: Searcher
    reference: Searcher | None  # None against the folder's lists
    lists: list[Reference]  # the folder's, where they or their queries are needed
    tie: float


def generative(settings: Settings, placement: Placement, bench: Context) -> Variants:
    bench.progress(f"Loading the retriever {settings.model}")
    located = with_starter_built(settings, placement, bench)
    retriever = load_retriever(located, placement, logits_fp32=settings.logits_fp32, scratch=bench.cache_dir)
    report_model(retriever.model, bench)
    bench.facts({"table_rows": len(retriever.table)})
    bench.emit(Correction("search_overhead", "the search itself pads and copies less, so any model is faster in it"))
    folder, lists, dtype = retriever.model.folder, list[Reference](), ""
    if (folder / REFERENCE_FILE).exists():  # which also says how many rows the table should have
        lists, dtype = read_references(folder, len(retriever.table))
    elif not settings.queries:
        raise RunError(f"{settings.model} has no {REFERENCE_FILE}. Give queries, to compare with a reference variant.")
    if settings.is_against_lists:
        return Variants(Generative(retriever), None, lists, _tie(settings, placement.dtype, dtype))
    reference = replace(retriever, logits_fp32=False)
    if other := _other_placement(settings, placement):
        bench.progress("Loading the reference variant")
        named = with_starter_built(settings.of_reference(), other, bench)
        table = None if settings.reference else retriever.table
        reference = load_retriever(named, other, scratch=bench.cache_dir, table=table)
        report_model(reference.model, bench, REFERENCE)
    tie = _tie(settings, placement.dtype, settings.reference_dtype)
    return Variants(Generative(retriever), Generative(reference), lists, tie)


def dense(settings: Settings, placement: Placement, bench: Context) -> Generator[Sample, None, Variants]:
    """Yields the times that embedding the documents takes."""
    bench.progress(f"Loading {settings.model} (its first use downloads it)")
    embedders = {VARIANT: load_embedder(settings, placement)}
    report_model(embedders[VARIANT], bench)
    if other := _other_placement(settings, placement):
        embedders[REFERENCE] = load_embedder(settings.of_reference(), other)
        report_model(embedders[REFERENCE], bench, REFERENCE)
    indexers = embedders if settings.reindex or not other else {REFERENCE: embedders[REFERENCE]}
    if len({each.embed(["a"]).shape for each in embedders.values()}) > len(indexers):
        raise RunError("The two models' embeddings differ in width, so they cannot share an index. Set reindex=true.")
    documents = sorted(bench.inputs["corpus"], key=lambda row: len(row["text"]))  # which wastes little padding
    bench.facts({"documents": len(documents)})
    parts: dict[str, list[torch.Tensor]] = {arm: [] for arm in indexers}
    for start in bench.cases(range(0, len(documents), DOCUMENT_BATCH), "Embedding documents, batch"):
        texts, work = [row["text"] for row in documents[start : start + DOCUMENT_BATCH]], {}
        for arm, each in indexers.items():
            prefix = _prefix(settings.document_prefix, each.recipe.document_prefix)
            work[arm] = partial(each.embed, [prefix + text for text in texts])
            if bench.on_accelerator:  # a warm-up, since each batch has a shape of its own
                work[arm]()
        for arm, (vectors, seconds) in bench.interleave(work).items():
            parts[arm].append(vectors)
            for name, value in (("documents", len(texts)), ("indexing_seconds", seconds)):
                yield Sample(f"documents-{start // DOCUMENT_BATCH + 1}", arm, name, value)
    indexes, ids = {arm: torch.cat(each) for arm, each in parts.items()}, [row["id"] for row in documents]
    searchers = {
        arm: Dense(
            each,
            ids,
            indexes[arm if arm in indexes else REFERENCE],
            _prefix(settings.query_prefix, each.recipe.query_prefix),
        )
        for arm, each in embedders.items()
    }
    scale = max(float(index.square().sum(1).mean()) for index in indexes.values())  # 1 for unit vectors
    tie = _tie(settings, placement.dtype, settings.reference_dtype, scale)
    return Variants(searchers[VARIANT], searchers.get(REFERENCE, searchers[VARIANT]), [], tie)


def _other_placement(settings: Settings, placement: Placement) -> Placement | None:
    """The reference's; None if it can use the variant's own weights."""
    other = replace(placement, dtype=settings.reference_dtype)
    if settings.reference_device == "cpu":
        other = replace(other, device="cpu", gpus=1)
    if other.dtype == "int8" and other.device != "cpu":
        raise RunError("reference_dtype=int8 runs on the CPU only. Set reference_device=cpu.")
    is_stock = settings.attention == "auto" and not (settings.invariant or settings.tuned or settings.reference)
    return None if is_stock and other == placement else other


def _prefix(given: str, own: str) -> str:
    return f"{given} " if given else own


def _tie(settings: Settings, dtype: str, other_dtype: str, scale: float = 1.0) -> float:
    coarser = max(_TIES.get(each, _TIES["bfloat16"]) for each in (dtype, other_dtype))
    return settings.tie_margin or float(f"{coarser[bool(settings.corpus)] * scale:.3g}")
