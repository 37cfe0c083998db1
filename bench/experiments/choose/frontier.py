"""Finds the options that no other is shown to beat."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from storage.records import Verdict

AS_GOOD = {"better", "same", "no worse"}


@dataclass(frozen=True)
class Duel:
    """How a candidate fares against a baseline."""

    verdicts: Sequence[Verdict]  # for each figure
    is_doubted: bool = False  # something that is no figure may be worse
    is_ruled_out: bool = False  # no further round could show that it is at least as good in everything

    def __add__(self, other: "Duel") -> "Duel":
        verdicts = [*self.verdicts, *other.verdicts]
        return Duel(verdicts, self.is_doubted or other.is_doubted, self.is_ruled_out or other.is_ruled_out)

    @property
    def is_won(self) -> bool:
        is_as_good = {*self.verdicts} <= AS_GOOD and not (self.is_doubted or self.is_ruled_out)
        return is_as_good and "better" in self.verdicts

    @property
    def is_open(self) -> bool:
        """Whether more rounds could change if it is won."""
        is_lost = self.is_ruled_out or "worse" in self.verdicts
        return not (is_lost or self.is_won) and (self.is_doubted or not {*self.verdicts} <= {"same"})


Duels = Mapping[tuple[int, int], Duel]  # by baseline and candidate


def beaten(options: Collection[int], duels: Duels) -> dict[int, list[int]]:
    """The options that leave the frontier, each with those that take it off.

    Within a margin, beating is not transitive, and could go in a circle. So only an option that stays can take one off.
    """
    gone, undecided = dict[int, list[int]](), list(options)
    while unbeaten := [one for one in undecided if not any(duels[one, x].is_won for x in undecided if x != one)]:
        rest = [one for one in undecided if one not in unbeaten]
        gone |= {one: winners for one in rest if (winners := [x for x in unbeaten if duels[one, x].is_won])}
        undecided = [one for one in rest if one not in gone]
    return gone


def leaders(options: Collection[int], duels: Duels, figure: int) -> list[int]:
    """The options that none of the others is shown to be better than, in that figure."""

    def is_behind(one: int, other: int) -> bool:
        return duels[one, other].verdicts[figure] == "better" or duels[other, one].verdicts[figure] == "worse"

    return [one for one in options if not any(is_behind(one, x) for x in options if x != one)] or list(options)
