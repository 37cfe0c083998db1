"""A comparison as Markdown that reads well in a pull request and in a terminal."""

from collections.abc import Iterator, Sequence

from bench.experiments.compare.finding import Comparison, Row
from bench.regressions import causes
from bench.spec.display import SHARE, literal, number


def as_markdown(found: Comparison) -> str:
    return "\n\n".join(_paragraphs(found))


def _paragraphs(found: Comparison) -> Iterator[str]:
    margin = f"{100 * found.margin:g}%"
    yield f"### {literal(found.benchmark)}: {found.in_words()}"
    yield f"Candidate {literal(found.candidate)} against baseline {literal(found.baseline)}."
    if found.error:
        yield literal(found.error)
        return
    if found.rows:
        yield _table([("Metric", "At", "Baseline", "Candidate", "Change", "Verdict"), *map(_cells, found.rows)])
        yield f"{found.basis_in_words()} The margin is {margin}."
    if not_judged := found.not_judged_in_words():
        yield literal(not_judged)
    if notes := [f"Check failed: {each}" for each in found.failed_checks] + found.warnings:
        yield "\n".join(f"- {literal(note)}" for note in notes)
    if found.differences:
        yield "What differs:"
        yield "\n".join(f"- {literal(line)}" for line in causes.in_words(found.differences))
    elif found.differences is not None:
        yield "No recorded fact or setting differs."


def _cells(row: Row) -> Sequence[str]:
    """An imported file gives the label, the point and the unit. A change from 0 repeats the unit."""
    name = f"{row.label} ({row.unit})" if row.unit not in ("", SHARE) else row.label
    change = row.change()
    verdict = f"**{row.verdict}**" if row.verdict in ("better", "worse") else row.verdict
    return (
        literal(name),
        literal(row.at) if row.at else "",
        number(row.baseline),
        number(row.candidate),
        literal(change) if change and not row.baseline else change,
        f"{verdict}: {row.note()}" if row.note() else verdict,
    )


def _table(rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that its source is a table too."""
    cells = [[_within_cell(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _within_cell(text: str) -> str:
    """Some renderers take a backslash before an escaped bar to undo the escape. A zero-width space parts the two."""
    return text.replace("\\|", "\\\u200b|").replace("|", "\\|")
