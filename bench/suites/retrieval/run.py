from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial

from bench.decoding.beam import search
from bench.engines.retriever import Retriever, load_retriever
from bench.engines.retriever_folder import REFERENCE_K, Reference, read_references
from bench.measure.context import Context
from bench.spec.events import Resolved
from bench.spec.series import digest
from bench.suites.loading import claim_device, report_model
from bench.suites.retrieval.spec import Settings
from bench.suites.retrieval.starter import with_starter_built
from storage.records import Detail, Params, Sample

Ranking = list[tuple[str, float]]  # URLs with their log-probabilities, best first


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement = claim_device(settings, bench)
    located = with_starter_built(settings, placement, bench)
    bench.progress(f"Loading the retriever {settings.model}")
    retriever = load_retriever(located, placement)
    report_model(retriever.model, bench)
    bench.facts({"table_rows": len(retriever.table)})
    references = read_references(retriever.model.folder, retriever.table)[: settings.cases or None]
    # Overlap with other lists is another quantity, so new reference lists start new series.
    lists = digest([asdict(reference) for reference in references])
    bench.emit(Resolved(settings={"cases": len(references)}, identity={"reference_lists": lists}))

    for size in settings.concurrency:
        point: Params = {"concurrency": size}
        if size > len(references):
            bench.warn(f"concurrency {size} was not reached: there are only {len(references)} queries.")

        def work(start: int, _tokens: int = 0, size: int = size) -> dict[str, Callable[[], list[Ranking]]]:
            queries = [reference.query for reference in references[start : start + size]]
            return {"search": partial(find, retriever, queries, REFERENCE_K)}

        starts = range(0, len(references), size)
        bench.warm_up(starts, work, 0)
        for start in bench.cases(starts, "Batch"):
            rankings, seconds = bench.timed(work(start)["search"])
            yield Sample(f"batch-{start // size + 1}", "search", "queries", len(rankings), point)
            yield Sample(f"batch-{start // size + 1}", "search", "seconds", seconds, point)
            for index, ranking in enumerate(rankings, start):
                yield from _compare(f"query-{index + 1}", references[index], ranking, settings.k, point)


def find(retriever: Retriever, queries: Sequence[str], k: int) -> list[Ranking]:
    found = search(retriever, [retriever.prompt(query) for query in queries], k)
    return [[(retriever.table.url(hit.row), hit.log_probability) for hit in hits] for hits in found]


def _compare(case: str, reference: Reference, ranking: Ranking, k: int, point: Params) -> Iterator[Sample | Detail]:
    wanted, found = reference.urls[:k], [url for url, _ in ranking[:k]]
    overlap = len(set(wanted) & set(found)) / len(set(wanted))
    yield Sample(case, "search", "overlap", overlap, point)
    yield Sample(case, "search", "top1", float(found[0] == wanted[0]), point)
    yield Sample(case, "search", "identical", float(set(found) == set(wanted)), point)
    scores = [score for _, score in ranking[:k]]
    lists = {
        "query": reference.query,
        "overlap": overlap,
        "reference": wanted,
        "found": found,
        "scores": scores,
    }
    yield Detail(case, "search", "ranking", lists, point)
