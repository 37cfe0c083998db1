"""Seeded reasoning problems with one checkable answer. A change here needs a new version of the suite."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

_NAMES = (
    "Alice",
    "Ben",
    "Clara",
    "David",
    "Emma",
    "Frank",
    "Grace",
    "Henry",
    "Irene",
    "Jack",
    "Leo",
    "Maria",
)
_THINGS = ("apples", "books", "coins", "marbles", "pencils", "stickers")
# How a neighbour compares, then the words for the two ends of the order.
_SCALES = (
    ("taller", "tallest", "shortest"),
    ("older", "oldest", "youngest"),
    ("faster", "fastest", "slowest"),
    ("richer", "richest", "poorest"),
)
_ANSWERS = range(4, 16)
# Without this, small models spend their tokens on announcing a solution.
_INSTRUCTION = "Answer in one sentence."


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str
    chance: float  # of being right by guessing among the possible answers
    names: tuple[str, ...] = ()  # the people to choose from; none if the answer is a number
    asked: str = ""  # the superlative that the question asks for


def ordering(rng: random.Random) -> Problem:
    people = rng.sample(_NAMES, 3)
    more, most, least = rng.choice(_SCALES)
    facts = [f"{upper} is {more} than {lower}" for upper, lower in pairwise(people)]
    rng.shuffle(facts)
    asked, answer = rng.choice(((most, people[0]), (least, people[-1])))
    question = f"If {', and '.join(facts)}, who is the {asked}? {_INSTRUCTION}"
    return Problem(question, answer, 1 / len(people), tuple(people), asked)


def addition(rng: random.Random) -> Problem:
    answer = rng.choice(_ANSWERS)
    gained = rng.randint(2, answer - 2)
    return _word_problem(rng, answer - gained, f"buys {gained} more", "now", answer)


def subtraction(rng: random.Random) -> Problem:
    answer = rng.choice(_ANSWERS)
    lost = rng.choice([number for number in range(2, 10) if number != answer])
    return _word_problem(rng, answer + lost, f"gives away {lost}", "left", answer)


def _word_problem(rng: random.Random, start: int, event: str, when: str, answer: int) -> Problem:
    """Every answer is equally likely, and none appears in its question, so repeating a number never scores."""
    name, things = rng.choice(_NAMES), rng.choice(_THINGS)
    question = f"{name} has {start} {things} and {event}. How many {things} does {name} have {when}?"
    return Problem(f"{question} {_INSTRUCTION}", str(answer), 1 / len(_ANSWERS))


FAMILIES: dict[str, Callable[[random.Random], Problem]] = {
    "addition": addition,
    "subtraction": subtraction,
    "ordering": ordering,
}
MAX_PROBLEMS = 5_000  # the smallest family has 5,616


def generate(families: Sequence[str], count: int, seed: int) -> dict[str, Problem]:
    """Distinct problems by id, the families in turn. A longer set starts with the shorter one."""
    rng = random.Random(seed)
    problems: dict[str, Problem] = {}
    asked: set[str] = set()
    while len(problems) < count:
        family = families[len(problems) % len(families)]
        problem = FAMILIES[family](rng)
        if problem.question not in asked:
            asked.add(problem.question)
            problems[f"{family}-{len(problems) // len(families) + 1}"] = problem
    return problems
