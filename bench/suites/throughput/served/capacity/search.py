"""The load profile that searches for the capacity: it raises the load until one misses, then closes in on the edge."""

import math
from dataclasses import dataclass, field
from statistics import median

from bench.suites.throughput.served.capacity.arrivals import typical_arrivals
from bench.suites.throughput.served.capacity.estimate import (
    QUEUEING,
    WELL_APART,
    Capacity,
    capacity_of,
    evidence_of,
    plateau,
)
from bench.suites.throughput.served.capacity.trial import Trial, trial_of
from bench.suites.throughput.served.loads import Load, Readings
from bench.suites.throughput.served.settings import LOWEST_RATE, MIN_REQUESTS, REQUESTS_PER_USER, Settings
from storage.records import Params

MOST_LOADS, MOST_WARM_LOADS = 10, 5
NEAR = 0.15  # a load within this share of the capacity is at the edge
FEWEST_AT_EDGE = 4
# Half of the interval, as a share of the capacity: in general, once it has moved from the last, and if it has not.
CLOSE_ENOUGH, MOVED_CLOSE_ENOUGH, STAYED_CLOSE_ENOUGH = 0.03, 0.07, 0.24
FIRST, LIGHTEST = 0.7, 0.02  # arrivals in the time of one reply
LEAP = 5  # the factor from one load to the next, while the edge is nowhere in sight
WARM_STEPS = (1.08, 1.15, 1.5, 3)  # the factors before that, from the last capacity
SATURATING = 1.4  # times the capacity: a load at which the server shows all that it can do
# At the edge, a load has so many requests, if they take no longer than the second figure, and at least the first.
EDGE_REQUESTS, EDGE_SECONDS = 1000, (20, 60)
FEWEST_EDGE_REQUESTS = 100
UNEVEN_GROWTH, MOST_GROWTH = 8, 3  # with limits, a load grows by the first times the square of the replies' unevenness
RAMP_REPLIES, EDGE_REPLIES = 5, 12  # arrivals last at least as long as so many replies, or a queue would not show


@dataclass
class Search:
    settings: Settings
    shape: Params  # the rest of the point, such as the prompts' length
    highest: float  # no load is above this
    reply_s: float  # what a request takes on the idle server
    start: float | None = None  # the last capacity
    may_hold: bool = True  # false if even the idle server missed the limits, so that lighter loads are pointless
    most_seconds: float = math.inf  # of one load
    turns: float = 1.0  # of a session, on average
    idle: Readings = field(default_factory=dict)  # the idle server's pace
    trials: list[Trial] = field(default_factory=list)

    def next_point(self, last: Load | None) -> Params | None:
        if last:
            self.trials.append(trial_of(self.settings, last))
        found = capacity_of(self.settings, self.trials)
        if self._is_done(found):
            return None
        if last and not self.trials[-1].was_full and self._times_tried(self.trials[-1].load) == 1:
            load, is_probe = self.trials[-1].load, False  # it was too short to tell
        else:
            load = self._allowed(self._near_edge(found) if found else self._further())
            is_probe = not found and not (self.start and len(self.trials) < 3) and load < self.highest
        if not found and self._times_tried(load) > 1:  # it is at a bound, and was measured again
            return None
        requests = min(self._requests(load, is_probe), self.settings.most_requests(self.shape))
        if self.settings.rate and self.settings.duration_s:
            requests = min(requests, math.ceil(self.settings.duration_s * load))
        return {**self.shape, self.settings.axis: load, "step": len(self.trials) + 1, "requests": requests}

    def arrivals(self, point: Params, sessions: int, rate: float) -> list[float]:
        seed = self.settings.seed * MOST_LOADS + int(point["step"])
        return typical_arrivals(sessions, rate, self.settings.min_within_limits, seed)

    def readings(self, point: Params) -> Readings:
        return self.idle | {"is_highest": 1.0 if point[self.settings.axis] == self.highest else None}

    def _times_tried(self, load: float) -> int:
        return sum(each.load == load for each in self.trials)

    def _is_done(self, found: Capacity | None) -> bool:
        if len(self.trials) >= MOST_LOADS or not all(each.is_judged for each in self.trials):
            return True
        if not found:  # a server that fails most requests at three ever lighter loads is broken, not overloaded
            return len(self.trials) >= 3 and not any(each.served for each in self.trials)
        width = found.width
        if self.start and len(self.trials) >= MOST_WARM_LOADS:
            has_stayed = abs(found.value / self.start - 1) <= NEAR and width <= STAYED_CLOSE_ENOUGH
            if has_stayed or width <= MOVED_CLOSE_ENOUGH:
                return True
        reach = NEAR * found.value if self.settings.rate else max(1, NEAR * found.value)
        at_edge = sum(abs(each.load - found.value) <= reach for each in evidence_of(self.settings, self.trials))
        return at_edge >= FEWEST_AT_EDGE and width <= CLOSE_ENOUGH and not self._unseen_below(found)

    def _further(self) -> float:
        """The next load while all have been on one side of the edge."""
        if not self.trials:
            if self.start:
                return self.start * (1 - NEAR / 2 if self.settings.rate and not self.settings.limits() else 1)
            return FIRST / self.reply_s if self.settings.rate else 1
        steps = WARM_STEPS[len(self.trials) - 1 :] if self.start else ()
        if self.start and not self.settings.limits():
            steps = (SATURATING if self.settings.rate else 2,) * len(steps)
        factor = steps[0] if steps else LEAP
        if all(each.edge_is == "below" for each in evidence_of(self.settings, self.trials)):
            lightest = min(self.trials, key=lambda each: each.load)
            guess = self._guess(lightest)  # which is tried once
            lower = guess if guess and guess < lightest.load / 1.2 and len(self.trials) < 3 else lightest.load / factor
            return lower if self.settings.rate else min(lower, lightest.load - 1)
        heaviest = max(self.trials, key=lambda each: each.load)
        if not steps and (_has_queue(heaviest) or (heaviest.strain or 0) > 1.3 * (self.trials[0].strain or 1) > 0.5):
            factor = 2
        return heaviest.load * factor if self.settings.rate else max(heaviest.load * factor, heaviest.load + 1)

    def _near_edge(self, found: Capacity) -> float:
        if self.settings.rate and not self.settings.limits() and any(each.is_saturated for each in self.trials):
            is_shown = any(not each.gave_way and each.load > (1 - 2 * NEAR) * found.value for each in self.trials)
            is_tried = any(1 - 2 * NEAR < each.load / found.value < 1 for each in self.trials)
            return found.value * (SATURATING if is_shown or is_tried else 1 - NEAR)
        if below := self._unseen_below(found):
            return below
        if self._has_slots():
            return found.value * (WELL_APART + len(self.trials) % 2 / 4)
        belief, missed = found.belief, [each for each in self.trials if each.gave_way]
        if self.start:
            belief = belief.leaning_to(self.start, NEAR / 2)
        if missed and (guess := self._guess(max(missed, key=lambda each: each.load))):
            belief = belief.leaning_to(guess, NEAR if self.settings.rate else NEAR / 2)
        middle = belief.quantile(0.5)
        if self.settings.rate:
            return middle

        def doubt(users: int) -> float:
            above = belief.share_above(users)
            return (above * (1 - above) + 0.01) / (1 + self._times_tried(users))

        return max((max(1, math.floor(middle)), math.floor(middle) + 1), key=doubt)

    def _has_slots(self) -> bool:
        """Whether the users at work tell the capacity, which takes a load that has a queue."""
        return not self.settings.rate and evidence_of(self.settings, self.trials)[0].edge_is == "at"

    def _unseen_below(self, found: Capacity) -> float | None:
        """Half of the server's slots, unless a trial has shown whether so few users get the same throughput."""
        if self.settings.limits() or self.settings.rate or not plateau(self.trials) or not self._has_slots():
            return None
        is_seen = any(found.value / 2.5 <= each.load <= found.value / WELL_APART for each in self.trials)
        return None if is_seen or found.value < 2 else math.ceil(found.value / 2)

    def _guess(self, missed: Trial) -> float | None:
        """Where the edge may be, going by how much of a load the server could take on."""
        if self.settings.rate:
            is_known = missed.is_saturated and missed.was_full
            return (1 - NEAR) * missed.served if is_known and missed.served else None
        return (missed.at_work or 0) + 0.5 if _has_queue(missed) else None

    def _allowed(self, load: float) -> float:
        if self.settings.rate:
            lowest = max(LOWEST_RATE, (LIGHTEST if self.may_hold else FIRST) / self.reply_s)
            return min(float(f"{max(load, lowest):.3g}"), self.highest)
        return int(min(max(round(load), 1), self.highest))

    def _requests(self, load: float, is_probe: bool) -> int:
        """Few while the edge is far, since any number shows which side of it a load is on."""
        given = self.settings.requests
        if not self.settings.rate:
            users = int(load)
            if is_probe:
                return max(math.ceil(3 * self.turns) * users, 6)
            served = max((each.served or 0 for each in self.trials), default=users / self.reply_s)
            wanted = given or min(EDGE_REQUESTS / 4, EDGE_SECONDS[0] * served) if self.settings.limits() else given
            each_user = 3 if given else math.ceil(REQUESTS_PER_USER * self.turns)
            return users * max(each_user, math.ceil(max(wanted, given or MIN_REQUESTS) / users))
        session_s = self.turns * max([self.reply_s, *(each.reply_s or 0 for each in self.trials)])
        if is_probe:
            return math.ceil(max(MIN_REQUESTS if self.trials else MIN_REQUESTS / 2, RAMP_REPLIES * session_s * load))
        seconds = min(max(EDGE_REQUESTS / load, EDGE_SECONDS[0]), EDGE_SECONDS[1])
        if self.settings.limits() and (held := [each.unevenness for each in self.trials if not each.gave_way]):
            seconds *= min(1 + UNEVEN_GROWTH * median(held) ** 2, MOST_GROWTH)
        wanted = max(FEWEST_EDGE_REQUESTS, max(seconds, EDGE_REPLIES * session_s) * load)
        return given or math.ceil(max(MIN_REQUESTS, min(wanted, self.most_seconds * load)))


def _has_queue(trial: Trial) -> bool:
    return trial.at_work is not None and trial.at_work < QUEUEING * trial.load
