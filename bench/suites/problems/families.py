"""Our own seeded problems, from difficulty 1 to 10. A change here needs a new version of the suite."""

import random
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from bench.suites.problems.problem import Problem

HARDEST = 10
MAX_PROBLEMS = 4_000  # the smallest family, program at difficulty 1, has about 6,000


def _words(text: str) -> list[str]:
    return text.split()


_NAMES = _words(
    "Alice Ben Clara David Emma Frank Grace Henry Irene Jack Kate Leo Maria Noah Olga Paul Quinn Rosa Sam Tina "
    "Ursula Victor Wendy Zoe"
)
_THINGS = _words("apples books coins marbles pencils stickers")
_OBJECTS = _words("key ball book hat ring lamp cup map pen coin bell kite")
_KINDS = {
    "animals": _words("cat dog horse cow goat duck rabbit pig frog donkey bear snake camel tiger"),
    "fruits": _words("banana pear plum lemon melon grape fig lime papaya tangerine nectarine pineapple"),
    "tools": _words("hammer saw drill chisel shovel screwdriver rake crowbar mallet spade trowel spanner"),
}
_SCALES = (
    ("taller", "shorter", "tallest", "shortest"),
    ("older", "younger", "oldest", "youngest"),
    ("faster", "slower", "fastest", "slowest"),
    ("richer", "poorer", "richest", "poorest"),
)
_PLACES = ("", "second ", "third ", "fourth ", "fifth ", "sixth ", "seventh ", "eighth ", "ninth ")


def arithmetic(rng: random.Random, difficulty: int) -> Problem:
    """A step for each level, on numbers that gain a digit every three. From level 3, someone else's steps too."""
    (name, other), things = rng.sample(_NAMES, 2), rng.choice(_THINGS)
    largest = 10 ** (1 + difficulty // 3) - 1
    held = rng.randint(2, largest)
    told = [f"{name} has {held} {things}."]
    for _ in range(difficulty):
        if difficulty >= 5 and rng.random() < 0.25:
            factor = rng.randint(2, difficulty)
            told.append(f"{name} trades them all for {factor} times as many.")
            held *= factor
        elif held > 3 and rng.random() < 0.5:
            told.append(f"{name} gives away {(lost := rng.randint(2, min(largest, held - 2)))}.")
            held -= lost
        else:
            told.append(f"{name} buys {(bought := rng.randint(2, largest))} more.")
            held += bought
        if difficulty >= 3 and rng.random() < 0.3:
            told.append(f"{other} finds {rng.randint(2, largest)} {things}.")
    story = " ".join(told).replace(f". {name} ", " and ", difficulty == 1)  # small models only repeat short sentences
    return Problem(f"{story} How many {things} does {name} have now?", str(held))


def counting(rng: random.Random, difficulty: int) -> Problem:
    """Two small amounts at level 1. From level 2 a list with things of other kinds, which from level 4 has amounts."""
    name, kind = rng.choice(_NAMES), rng.choice(list(_KINDS))
    wanted = rng.sample(
        _KINDS[kind], 2 if difficulty == 1 else rng.randint(1 + difficulty // 2, min(12, 4 + difficulty))
    )
    others = rng.sample([each for key in _KINDS if key != kind for each in _KINDS[key]], 2 * (difficulty - 1))
    least, most = (2, 5) if difficulty == 1 else (1, (difficulty - 2) ** 2 or 1)
    amounts = {each: rng.randint(least, most) for each in wanted + others}
    listed = [f"a {each}" if amount == 1 else f"{amount} {each}s" for each, amount in amounts.items()]
    rng.shuffle(listed)
    question = f"{name} has {_listing(listed)}. How many {kind} does {name} have in total?"
    return Problem(question, str(sum(amounts[each] for each in wanted)))


def ordering(rng: random.Random, difficulty: int) -> Problem:
    """2 to 18 people, of whom neighbours are compared. From level 4 it asks for any place, and not only an end."""
    people = rng.sample(_NAMES, max(difficulty + 1, 2 * difficulty - 2))
    more, less, most, least = rng.choice(_SCALES)
    facts = [rng.choice((f"{a} is {more} than {b}.", f"{b} is {less} than {a}.")) for a, b in pairwise(people)]
    rng.shuffle(facts)
    place = rng.randrange(len(people) // 2) if difficulty >= 4 else 0
    end, answer = rng.choice(((most, people[place]), (least, people[-1 - place])))
    asked = f"is the {_PLACES[place]}{end}"
    who = f"Of {_listing(sorted(people))}, who" if difficulty <= 2 else "Who"
    return Problem(f"{' '.join(facts)} {who} {asked}?", answer, "word", tuple(people), asked)


def program(rng: random.Random, difficulty: int) -> Problem:
    """Straight-line Python: 2 to 30 lines, with products from level 5."""
    names = rng.sample(string.ascii_lowercase, 1 + difficulty // 2)
    values = {name: rng.randint(2, 19) for name in names}
    lines = [f"{name} = {value}" for name, value in values.items()]
    source = rng.choice(names)
    for _ in range(max(difficulty, 3 * difficulty - 6)):
        target, other = rng.choice(names), rng.choice([*(each for each in names if each != source), ""])
        operand = values[other] if other else rng.randint(2, 9)
        if difficulty >= 5 and rng.random() < 0.4:
            line, value = f"({source} * {other or operand} + 1) % 97", (values[source] * operand + 1) % 97
        elif values[source] > operand and rng.random() < 0.5:
            line, value = f"{source} - {other or operand}", values[source] - operand
        else:
            line, value = f"{source} + {other or operand}", values[source] + operand
        lines.append(f"{target} = {line}")
        values[target], source = value, target
    lines[-1] = "total" + lines[-1].removeprefix(source)
    return Problem("\n".join([*lines, "What is the value of total?"]), str(values[source]))


def tracking(rng: random.Random, difficulty: int) -> Problem:
    """Up to level 2 things are handed on. From level 3 everyone has one, and up to 24 pairs swap."""
    if difficulty <= 2:
        people, things = rng.sample(_NAMES, 2 + 2 * difficulty), rng.sample(_OBJECTS, 2)
        chains = people[: difficulty + 1], people[difficulty + 1 :]
        told = [
            f"{chain[step]} gives the {thing} to {chain[step + 1]}."
            for step in range(difficulty)
            for thing, chain in zip(things, chains, strict=True)
        ]
        owner = {thing: chain[-1] for thing, chain in zip(things, chains, strict=True)}
    else:
        people = rng.sample(_NAMES, difficulty)
        held = dict(zip(people, rng.sample(_OBJECTS, difficulty), strict=True))
        told = [f"{name} starts with the {thing}." for name, thing in held.items()]
        for _ in range(3 * (difficulty - 2)):
            one, two = rng.sample(people, 2)
            told.append(f"Then {one} and {two} swap.")
            held[one], held[two] = held[two], held[one]
        owner = {thing: name for name, thing in held.items()}
    thing = rng.choice(list(owner))
    asked = f"has the {thing}"
    story = f"If {', and '.join(each[:-1] for each in told)}, who" if difficulty == 1 else f"{' '.join(told)} Who"
    return Problem(f"{story} {asked} now?", owner[thing], "word", tuple(people), asked)


def _listing(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if items[1:] else items[0]


FAMILIES: dict[str, Callable[[random.Random, int], Problem]] = {
    each.__name__: each for each in (arithmetic, counting, ordering, program, tracking)
}


def generate(families: Sequence[str], difficulty: int, count: int, seed: int) -> dict[str, Problem]:
    """Distinct problems by id, the families in turn. A longer set starts with the shorter one.

    No number in a question is its answer, so repeating one never scores.
    """
    rngs = {family: random.Random(f"{family} {difficulty} {seed}") for family in families}
    problems: dict[str, Problem] = {}
    asked: set[str] = set()
    while len(problems) < count:
        family = families[len(problems) % len(families)]
        problem = FAMILIES[family](rngs[family], difficulty)
        if problem.question not in asked and problem.answer not in re.findall(r"\d+", problem.question):
            asked.add(problem.question)
            problems[f"{family}-{len(problems) // len(families) + 1}"] = replace(problem, category=family)
    return problems
