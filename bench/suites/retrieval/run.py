from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Resolved
from bench.spec.series import digest
from bench.suites.loading import claim_device
from bench.suites.retrieval import variants
from bench.suites.retrieval.rankings import ABSENT, CLEAR, Ranking, agreement, difference, score_drift
from bench.suites.retrieval.relevance import relevance
from bench.suites.retrieval.searchers import Searcher
from bench.suites.retrieval.settings import LISTS_K, OF_REFERENCE, REFERENCE, VARIANT, Settings
from storage.records import Detail, Params, Sample

Grades = dict[str, dict[str, int]]  # by query, then by document


@dataclass(frozen=True, eq=False)
class _Arm:
    name: str
    point: Params
    searcher: Searcher
    size: int
    width: int
    found: dict[str, Ranking] = field(default_factory=dict)  # by query, until it has been compared


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement, grades = claim_device(settings, bench), _grades(bench)
    queries = _judged({row["id"]: row["text"] for row in bench.inputs.get("queries", [])}, grades, bench)
    if settings.corpus:
        _require_judged_documents(grades, {row["id"] for row in bench.inputs["corpus"]}.intersection, bench)
        pair = yield from variants.dense(settings, placement, bench)
    else:
        pair = variants.generative(settings, placement, bench)
        _require_judged_documents(grades, pair.variant.known, bench)
    queries, stored = _chosen(settings, bench, queries, pair)
    arms = [_Arm(VARIANT, p, pair.variant, int(p["concurrency"]), int(p.get("beam", 0))) for p in settings.points()]
    if pair.reference:
        control = _Arm(REFERENCE, OF_REFERENCE, pair.reference, settings.reference_concurrency, settings.reference_beam)
        stored = control.found
    else:
        pair.variant.known(id for ranking in stored.values() for id in ranking.ids)  # one pass over the table for all
    everyone = [*arms, control] if pair.reference else arms
    for size in sorted({arm.size for arm in everyone if arm.size > len(queries)}):
        bench.warn(f"concurrency {size} was not reached: there are only {len(queries)} queries.")
    for searched in _in_turns(everyone, queries, settings.k, bench):
        if isinstance(searched, Sample):
            yield searched
            continue
        listed = {id for case in searched for each in (stored, *(a.found for a in arms)) for id in each[case].ids}
        for searcher in filter(None, (pair.variant, pair.reference)):
            searcher.known(listed)
        for case in searched:
            reference = stored.pop(case)
            if grades:
                scores = relevance(reference.ids, grades[case], settings.k)
                yield from (Sample(case, REFERENCE, name, value, OF_REFERENCE) for name, value in scores.items())
            for arm in arms:
                found = arm.found.pop(case)
                measured = relevance(found.ids, grades[case], settings.k) if grades else {}
                measured["short"] = len(found.ids) < settings.k
                yield from _compared(case, queries[case], reference, found, pair.tie, arm.point, measured)


def _chosen(
    settings: Settings, bench: Context, queries: dict[str, str], pair: variants.Variants
) -> tuple[dict[str, str], dict[str, Ranking]]:
    """The queries to run. Without a file of them, they are those of the reference lists, which come along."""
    stored: dict[str, Ranking] = {}
    if not queries:
        lists = {f"query-{n}": each for n, each in enumerate(pair.lists[: settings.cases or None], 1)}
        queries = {case: each.query for case, each in lists.items()}
        stored = {case: Ranking(each.urls[: settings.k], LISTS_K) for case, each in lists.items()}
        # Overlap with other lists is another quantity, so new reference lists start new series.
        bench.emit(Resolved(identity={"reference_lists": digest([asdict(each) for each in lists.values()])}))
    available = len(queries) if settings.queries else len(pair.lists)
    cases = 0 if bench.cases_among(settings.cases, available, "queries") == available else settings.cases
    bench.emit(Resolved(settings={"cases": cases, "against": VARIANT if pair.reference else "lists"}))
    return dict(list(queries.items())[: cases or None]), stored


def _in_turns(arms: Sequence[_Arm], queries: Mapping[str, str], k: int, bench: Context) -> Iterator[Sample | list[str]]:
    """Yields timings and, after each block of queries, those that every arm has now searched.

    A block is as long as the largest batch. In it each arm, in random order, runs its batches that start there.
    """
    cases, length = list(queries), max(arm.size for arm in arms)

    def batch(arm: _Arm, start: int) -> Callable[[], list[Ranking]]:
        return partial(arm.searcher.search, [queries[case] for case in cases[start : start + arm.size]], k, arm.width)

    def starts(arm: _Arm, block: int) -> range:
        return range(block + -block % arm.size, min(block + length, len(cases)), arm.size)

    def warm_up(block: int, _tokens: int) -> dict[tuple[_Arm, int], Callable[[], list[Ranking]]]:
        chosen = {arm: starts(arm, block) if bench.on_accelerator else [0] for arm in arms}
        return {(arm, start): batch(arm, start) for arm in arms for start in chosen[arm]}

    blocks = range(0, len(cases), length)
    bench.warm_up(blocks, warm_up, 0)
    for block in bench.cases(blocks, f"{len(cases)} queries, block"):
        for arm in bench.shuffled(arms):
            for start in starts(arm, block):
                rankings, seconds = bench.timed(batch(arm, start))
                arm.found.update(zip(cases[start:], rankings, strict=False))
                for name, value in (("queries", len(rankings)), ("seconds", seconds)):
                    yield Sample(f"batch-{start // arm.size + 1}", arm.name, name, value, arm.point)
        yield cases[block : block + length]


def _compared(
    case: str, query: str, reference: Ranking, found: Ranking, tie: float, point: Params, measured: dict[str, float]
) -> Iterator[Sample | Detail]:
    measured = agreement(reference, found) | measured | {"clear": 0.0, "margin": 0.0}
    if (drift := score_drift(reference, found)) is not None:
        measured["score_drift"] = drift
    if found.ids != reference.ids:
        why = difference(reference, found, tie)
        measured |= {"clear": why["verdict"] in (CLEAR, ABSENT), "margin": why["margin"], why["verdict"]: 1.0}
        lists = {"reference": reference.ids, "found": found.ids, "scores": found.scores}
        lists |= {"reference_scores": reference.scores} if reference.scores else {}
        yield Detail(case, VARIANT, "difference", {"query": query, "overlap": measured["overlap"]} | why | lists, point)
    yield from (Sample(case, VARIANT, name.replace(" ", "_"), float(value), point) for name, value in measured.items())


def _grades(bench: Context) -> Grades:
    grades: Grades = {}
    for row in bench.inputs.get("judgments", []):
        grades.setdefault(row["query"], {})[row["document"]] = row["grade"]
    return grades


def _judged(queries: dict[str, str], grades: Grades, bench: Context) -> dict[str, str]:
    if not grades:
        return queries
    if unknown := [case for case in grades if case not in queries]:
        said = (
            f"{len(unknown)} of the {len(grades)} judged queries, such as {unknown[0]!r}, are not in the queries file"
        )
        if len(unknown) == len(grades):
            raise RunError(f"{said}, whose ids start with {next(iter(queries))!r}. Give two files of one collection.")
        bench.warn(f"{said}. They are left out.")
    return {case: text for case, text in queries.items() if case in grades}


def _require_judged_documents(grades: Grades, known: Callable[[set[str]], set[str]], bench: Context) -> None:
    relevant = {id for each in grades.values() for id, grade in each.items() if grade > 0}
    if unknown := sorted(relevant - known(relevant)):
        said = f"{len(unknown)} of the {len(relevant)} relevant documents, such as {unknown[0]!r}, are not in the index"
        if len(unknown) == len(relevant):
            raise RunError(f"{said}. Judgments must name documents by the corpus's ids, or by the table's URLs.")
        bench.warn(f"{said}. They count as missed.")
