"""Small pieces of HTML. Whatever is not Markup already is escaped, so users' and models' text stays text."""

import os
import re
import string
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import urlencode

from markupsafe import Markup, escape

from storage.records import Status

STYLE = Path(__file__).with_name("style.css").read_text()

Colour = Literal["red", "orange", "green", "blue", "gray"]
STATUS_COLOURS: dict[Status, Colour] = {
    "queued": "gray",
    "running": "blue",
    "succeeded": "green",
    "failed": "red",
    "cancelled": "gray",
    "lost": "red",
}
VERDICT_COLOURS: dict[str, Colour] = {"better": "green", "worse": "red", "inconclusive": "orange"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, even: bool = False, first: str = "") -> Markup:
    """`even` gives the columns one width; `first` is then that of the first, in CSS.

    Where its columns do not fit, each row becomes a block, with each cell under its column's name.
    """
    rows = list(rows)
    columns = max(map(len, (header, *rows)))
    names = [Markup(str(escape(name)).replace("<", " <")).striptags() for name in header] if columns > 2 else []

    def cell(index: int, content: str) -> Markup:
        name = Markup(' data-name="{}"').format(names[index]) if 0 < index < len(names) else ""
        return Markup("<td{}>{}</td>").format(name, content)

    lines = [joined(Markup("<th>{}</th>").format(name) for name in header)] if header else []
    lines += (joined(cell(*each) for each in enumerate(row)) for row in rows)
    least_rem = min(6 * columns + 9, 52) if columns > 2 else 1 if header else 27
    return Markup('<div class="table" style="font-size: {}rem"><table class="plain{}">{}{}</table></div>').format(
        least_rem,
        " even" if even else "",
        Markup('<col style="width: {}">').format(first) if first else "",
        joined(Markup("<tr>{}</tr>").format(line) for line in lines),
    )


def entries(rows: Iterable[tuple[str, str]], kind: str = "entry") -> Markup:
    """A list in which each row has a short lead beside its body. In a narrow window, the lead goes above it."""
    row = Markup('<div class="{}"><div>{}</div> <div>{}</div></div>')
    return Markup("<div>{}</div>").format(joined(row.format(kind, *each) for each in rows))


def joined(parts: Iterable[str], between: str = "") -> Markup:
    return Markup(between).join(part for part in parts if part)


def address(page: str, **parameters: object) -> str:
    return f"{page}?{urlencode({name: value for name, value in parameters.items() if value}, doseq=True)}"


def link(text: str, page: str, **parameters: object) -> Markup:
    return Markup('<a class="link" href="{}">{}</a>').format(address(page, **parameters), text)


def tag(text: str, colour: Colour = "gray") -> Markup:
    return Markup('<span class="tag {}">{}</span>').format(colour, text)


def status(value: Status) -> Markup:
    return tag(value, STATUS_COLOURS[value])


def quiet(text: str) -> Markup:
    return Markup('<span class="quiet">{}</span>').format(text) if text else Markup()


def folded(summary: str, content: Markup) -> Markup:
    return Markup('<details><summary class="small">{}</summary>{}</details>').format(summary, content)


def finding(sentence: str) -> Markup:
    """What a page or a report opens with."""
    return Markup('<p class="finding">{}</p>').format(sentence)


def heading(text: str, aside: str) -> Markup:
    return Markup('<span class="heading">{}</span> &nbsp;{}').format(text, quiet(aside))


def over(main: str, below: str) -> Markup:
    """Puts `main` over a fainter second line."""
    return joined([main, below and Markup('<span class="quiet small below">{}</span>').format(below)])


def side_by_side(one: str, other: str) -> tuple[Markup, Markup]:
    """Both texts, with the word in which they part marked strongly, and all after it lightly."""
    if one == other:
        return joined([one]), joined([other])
    shared = os.path.commonprefix([one, other])  # noqa: RUF071 - of texts
    start = len(shared.rstrip(string.ascii_letters + string.digits))

    def marked(text: str) -> Markup:
        word = "".join(re.findall(r"(?s)\A\s*(?:\w+|.)?", text[start:]))
        parts = text[:start], word or "(ends here)", text[start + len(word) :]
        return Markup('{}<mark class="first">{}</mark><mark>{}</mark>').format(*parts)

    return marked(one), marked(other)
