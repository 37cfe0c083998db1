"""A server's own counters, from its Prometheus page. They show what it drafted, and work that was not ours."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

_LINE = re.compile(r"^([\w:]+)(?:\{(.*)\})?[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
ROUNDED = 1e-5  # llama.cpp prints six digits

# The keys of drafting counts, from a reply or from counters. Also accepted_at(1) and so on.
ROUNDS, DRAFTED, ACCEPTED = "drafts", "draft_tokens", "accepted_tokens"


def accepted_at(position: int) -> str:
    """The key of the rounds in which at least that many drafted tokens were accepted."""
    return f"accepted_{position}"


class MetricsPage:
    def __init__(self, text: str) -> None:
        self._lines = _LINE.findall(text)

    def values(self, name: str) -> list[tuple[dict[str, str], float]]:
        """Each with its labels. None at all, if one is no finite number."""
        try:
            found = [(dict(_LABEL.findall(labels)), float(value)) for own, labels, value in self._lines if own == name]
        except ValueError:
            return []
        return found if all(math.isfinite(value) for _, value in found) else []

    def total(self, name: str) -> float | None:
        values = self.values(name)
        return sum(value for _, value in values) if values else None

    def labels(self, name: str) -> dict[str, str]:
        return next((labels for labels, _ in self.values(name)), {})

    def by_position(self, name: str, label: str) -> dict[int, float]:
        """Summed over the other labels. Positions start at 0 on the page, and at 1 here."""
        found: dict[int, float] = {}
        for labels, value in self.values(name):
            if re.fullmatch(r"\d{1,3}", labels.get(label, "")):
                position = int(labels[label]) + 1
                found[position] = found.get(position, 0.0) + value
        return found


@dataclass(frozen=True)
class Counters:
    """None where the server does not have it."""

    output_tokens: float | None = None
    prompt_tokens: float | None = None
    running: float | None = None  # requests
    drafting: dict[str, float] = field(default_factory=dict)

    def drafting_since(self, before: "Counters") -> dict[str, float]:
        earlier = Counter(before.drafting)
        return {name: max(0.0, value - earlier[name]) for name, value in self.drafting.items()}


def spec_decode_counts(page: MetricsPage, prefix: str) -> dict[str, float]:
    """From the drafting counters that vLLM defined, and llama.cpp took over."""
    stem = f"{prefix}:spec_decode_num"
    totals = {name: page.total(f"{stem}_{name}_total") for name in (ROUNDS, DRAFTED, ACCEPTED)}
    positions = page.by_position(f"{stem}_accepted_tokens_per_pos_total", "position")
    known = {name: total for name, total in totals.items() if total is not None}
    return known | {accepted_at(position): count for position, count in positions.items()}


def beyond_ours(before: float | None, after: float | None, ours: int, requests: int) -> int | None:
    """The tokens that others had, or None if the counter cannot tell. Servers may count one more for a request.

    Behind a load balancer the two readings may come from different replicas, and then say nothing.
    """
    if before is None or after is None or after < before:
        return None
    excess = after - before - ours
    return round(excess) if excess > requests + ROUNDED * after else 0
