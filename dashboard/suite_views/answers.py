"""How a problem and its marked answer are shown."""

from dashboard.formatting import markup
from dashboard.suite_views.shown import Shown
from storage.records import Detail

PAGE = 8  # problems
FLOOR = "without reading"  # the name of `floor` in a chart


def floor(shown: Shown) -> float:
    """The score of answering all problems without reading them: by guessing, or by always giving one answer."""
    return max(shown.value(name, {}) or 0 for name in ("constant_accuracy", "chance_accuracy"))


def problem(detail: Detail) -> str:
    return markup.over(detail.data["prompt"], f"Right answer: {detail.data['expected']}")


def answer(detail: Detail) -> str:
    data = detail.data
    read = (
        "no answer" if data["extracted"] is None else f"{'right' if data['correct'] else 'wrong'}: {data['extracted']}"
    )
    votes = ", ".join(each or "none" for each in data.get("votes", ()))
    notes = [
        markup.tag(read, "green" if data["correct"] else "orange"),
        markup.tag("cut off") if data["cut_off"] else "",
    ]
    return markup.joined(
        [data["output"], markup.joined([*notes, markup.quiet(votes and f"votes: {votes}")], " ")], "<br>"
    )
