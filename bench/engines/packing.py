"""Puts several prompts into each row of a batch.

That evens out their lengths, and so saves padding. But attention is computed over a whole row before it is masked, so
long rows cost too. A packing is a list of rows, each with the indices of its prompts.
"""

import heapq
import math
from collections.abc import Sequence

PROMPTS_PER_ROW = 4
TOKENS_PER_ROW = 512
MOST_PROMPTS_PER_ROW = 16
# A token's linear layers take as long as its attention to about this many slots. In arithmetic it is 3,000 to 4,000
# for models under 1B parameters, but attention runs at two thirds of their speed on a CPU.
LINEAR_COST = 2500


def short(lengths: Sequence[int], answers: int) -> list[list[int]]:
    """Short rows, for prompts that will each have so many continuations of unknown length."""
    per_row = max(1, min(PROMPTS_PER_ROW // answers, TOKENS_PER_ROW // max(lengths)))
    return _balanced(lengths, math.ceil(len(lengths) / per_row))


def cheapest(lengths: Sequence[int], leaves: int, stem: int = 0) -> list[list[int]]:
    """The rows that take the least arithmetic, if each starts with `stem` tokens and each prompt then gets `leaves`."""

    def cost(rows: list[list[int]]) -> int:
        first = stem + max(sum(lengths[index] for index in row) for row in rows)  # the widths of the two calls
        second = leaves * max(map(len, rows))
        return len(rows) * (first * (LINEAR_COST + first) + second * (LINEAR_COST + first + second))

    counts = {math.ceil(len(lengths) / per_row) for per_row in range(1, MOST_PROMPTS_PER_ROW + 1)}
    return min((_balanced(lengths, count) for count in sorted(counts)), key=cost)


def _balanced(lengths: Sequence[int], count: int) -> list[list[int]]:
    """Longest first, each into the row with the fewest tokens of those that lack their share of prompts."""
    rows, share = [list[int]() for _ in range(count)], math.ceil(len(lengths) / count)
    open_rows = [(0, row) for row in range(count)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens, row = heapq.heappop(open_rows)
        rows[row].append(index)
        if len(rows[row]) < share:
            heapq.heappush(open_rows, (tokens + lengths[index], row))
    return rows
