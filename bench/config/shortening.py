"""Cuts a notice down to what a service takes. Apprise's own cut would lose the end, where the link is."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apprise import NotifyBase

CUT = "..."  # not one character: that would make an SMS Unicode, which holds under half as much
TITLE_MARKUP = "<b></b><br />\r\n"  # the most that Apprise puts around a title that it moves into the body


def fitted(services: Sequence["NotifyBase"], title: str, text: str, link: str) -> tuple[str, str]:
    """The title, and a body that ends with the link. The text gives way first, and then the title."""
    limited = [each for each in services if each.overflow_mode != "split"]  # a URL may ask for several messages
    title = _cut(title, lambda part: all(not 0 < each.title_maxlen < len(part) for each in limited))
    lines = (text + link).count("\n") + 4  # with the title, an empty line and the link
    is_one_line = any(0 < each.body_max_line_count < lines for each in services)
    separator = " " if is_one_line else "\n\n"
    if is_one_line:
        text, link = " ".join(text.split()), " ".join(link.split())

    def fits(title: str, body: str) -> bool:
        return all(_length(each, title, body) <= each.body_maxlen for each in limited)

    if not fits("", link):  # a part of a link is of no use
        link = ""
    title = _cut(title, lambda part: fits(part, link or CUT))
    text = _cut(text, lambda part: fits(title, separator.join(filter(None, (part, link)))))
    return title, separator.join(filter(None, (text, link))) or CUT


def _cut(text: str, fits: Callable[[str], bool]) -> str:
    """The longest start of it that fits, with a mark if that is not all. Empty if none does."""
    if fits(text):
        return text
    length = bisect_left(range(1, len(text)), True, key=lambda end: not fits(text[:end].rstrip() + CUT))
    return text[:length].rstrip() + CUT if length else ""


def _length(service: "NotifyBase", title: str, body: str) -> int:
    """What counts against its limit: the text once it is escaped, and the title where that shares the room."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    markup = service.resolve_format(NotifyFormat.TEXT)

    def escaped(text: str) -> int:
        converted = convert_between(NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
        return max(len(converted), len(service.dialect_convert(converted, markup)))

    if title and service.title_maxlen <= 0:
        return escaped(title) + len("\r\n" if markup == NotifyFormat.TEXT else TITLE_MARKUP) + escaped(body)
    if title and service.overflow_amalgamate_title:
        reserved: int = service.overflow_max_display_count_width + service.overflow_buffer  # as Apprise counts it
        return escaped(title) + reserved + escaped(body)
    return escaped(body)
