"""Ranked lists, how far two agree, and by what margin they differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

NEAR_TIE, CLEAR, BEAM, ABSENT = "near tie", "clear difference", "beam width", "not in the index"


class Standing(NamedTuple):
    """Where a search has put a document, in its list or not."""

    score: float | None  # None if its first code fell out of the beam
    # By how much its first code is inside a beam of the other search's width; negative if it is outside.
    lead: float = math.inf


@dataclass(frozen=True)
class Ranking:
    ids: list[str]
    width: int = 0  # of the beam
    # These two are known of a search, and not of a stored list.
    scores: Sequence[float] = ()
    standing: Callable[[str, int], Standing | None] | None = None  # of an id, given the other width. None: no such id.


def agreement(reference: Ranking, found: Ranking) -> dict[str, float]:
    wanted = set(reference.ids)
    return {
        "overlap": len(wanted & set(found.ids)) / len(wanted),
        "top1": float(found.ids[0] == reference.ids[0]),
        "identical": float(set(found.ids) == wanted),
        "same_order": float(found.ids == reference.ids),
    }


def score_drift(reference: Ranking, found: Ranking) -> float | None:
    """The most that the score of a document in both lists has moved."""
    before = dict(zip(reference.ids, reference.scores, strict=False))
    pairs = zip(found.ids, found.scores, strict=True)
    return max((abs(score - before[id]) for id, score in pairs if id in before), default=None)


def difference(reference: Ranking, found: Ranking, tie: float) -> dict[str, Any]:
    """Why two lists differ. The margin is the widest gap that either's scores put between the two orders."""
    sides = [_Side(own, other) for own, other in ((found, reference), (reference, found)) if own.standing]
    margin = max(side.margin() for side in sides)
    is_by_beam = found.width != reference.width and any(side.is_cut_by_beam() for side in sides)
    is_absent = any(None in side.standings.values() for side in sides)
    verdict = ABSENT if is_absent else CLEAR if margin > tie else BEAM if is_by_beam else NEAR_TIE
    lost = {id: each for id, each in sides[0].standings.items() if id not in found.ids}
    return {
        "verdict": verdict,
        "margin": margin,
        "tie_margin": tie,
        # How far each lost document's score is below the last one found, or its first code below the beam's edge.
        "lost": [
            {"id": id, "short_by": each and _shortfall(each, found), "in_beam": each and each.score is not None}
            for id, each in lost.items()
        ],
    }


def _shortfall(standing: Standing, found: Ranking) -> float:
    return max(0.0, -standing.lead) if standing.score is None else found.scores[-1] - standing.score


class _Side:
    """The other list's order, as one search's scores see it."""

    def __init__(self, own: Ranking, other: Ranking) -> None:
        assert own.standing
        self._theirs = list(dict.fromkeys(other.ids))
        self.standings = {id: own.standing(id, other.width) for id in dict.fromkeys([*other.ids, *own.ids])}
        self._extra = [each for id in set(own.ids) - set(other.ids) if (each := self.standings[id])]

    def margin(self) -> float:
        gaps, lowest = [0.0], math.inf
        for each in filter(None, map(self.standings.get, self._theirs)):
            if each.score is None:
                gaps.append(-each.lead)
            else:
                lowest = min(lowest, each.score)
                gaps.append(each.score - lowest)  # it is ranked after one that scores less
        # One that the other list lacks has either scored too low there, or fallen out of that beam.
        gaps += (min(each.score - lowest, each.lead) for each in self._extra if each.score is not None)
        return max(gaps)

    def is_cut_by_beam(self) -> bool:
        """Whether a document is in one list only because the beams differ in width."""
        lost = filter(None, map(self.standings.get, self._theirs))
        return any(e.score is None and e.lead >= 0 for e in lost) or any(each.lead < 0 for each in self._extra)
