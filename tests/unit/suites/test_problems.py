"""The built-in problems, each solved again from its words alone; and the answers that outputs give."""

import json
import math
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.suites.problems import families
from bench.suites.problems.extraction import extract
from bench.suites.problems.problem import Problem, plain_number


def arithmetic(question):
    name, held = question.split()[0], 0
    for verb, amount in re.findall(rf"(?:{name}|and) (\w+)\D*(\d+)", question):
        held = {"gives": held - int(amount), "trades": held * int(amount)}.get(verb, held + int(amount))
        assert held > 0
    return str(held)


def counting(question):
    kind = families._KINDS[re.search(r"How many (\w+)", question)[1]]
    found = re.findall(r"\b(a|\d+) (\w+)", question)
    return str(sum(1 if n == "a" else int(n) for n, thing in found if (thing if n == "a" else thing[:-1]) in kind))


def ordering(question):
    after = {}
    for one, word, other in re.findall(r"(\w+) is (\w+) than (\w+)", question):
        upper, lower = (one, other) if word in ("taller", "older", "faster", "richer") else (other, one)
        after[lower] = [upper]
    order, (*place, end) = list(TopologicalSorter(after).static_order()), question[:-1].split(" the ")[1].split()
    order = order if end in ("tallest", "oldest", "fastest", "richest") else order[::-1]
    places = ["second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"]
    return order[places.index(place[0]) + 1 if place else 0]


def program(question):
    exec(question.rpartition("\n")[0], values := {})
    return str(values["total"])


def tracking(question):
    owner = {thing: name for name, thing in re.findall(r"(\w+) starts with the (\w+)", question)}
    owner |= dict(re.findall(r"gives the (\w+) to (\w+)", question))
    for one, two in re.findall(r"(\w+) and (\w+) swap", question):
        owner = {thing: {one: two, two: one}.get(name, name) for thing, name in owner.items()}
    return owner[question.split()[-2]]


GENERATED = st.builds(
    lambda seed, difficulty: list(families.generate(list(families.FAMILIES), difficulty, 10, seed).values()),
    st.integers(0, 10_000),
    st.integers(1, families.HARDEST),
)


@given(GENERATED)
def test_each_answer_follows_from_its_question(problems):
    for problem in problems:
        assert problem.answer == globals()[problem.category](problem.question)


@given(GENERATED)
def test_no_number_in_a_question_is_its_answer(problems):
    for problem in problems:
        assert problem.answer in problem.choices or problem.answer not in re.findall(r"\d+", problem.question)


@given(GENERATED)
def test_a_stated_answer_is_found(problems):
    for problem in problems:
        assert extract(problem, f"The answer is {problem.answer}.") == problem.answer


@given(GENERATED)
def test_repeating_the_question_gives_no_answer(problems):
    for problem in problems:
        assert extract(problem, problem.question) is None


@pytest.fixture(scope="module", params=families.FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def longest(family):
    return list(families.generate([family], 1, families.MAX_PROBLEMS, 0).items())


def test_problems_are_distinct(longest):
    assert len({problem.question for _, problem in longest}) == families.MAX_PROBLEMS


def test_a_longer_set_of_problems_extends_a_shorter_one(family, longest):
    assert longest[:20] == list(families.generate([family], 1, 20, 0).items())


def test_questions_grow_with_the_difficulty(family):
    sizes = [sum(len(p.question) for p in families.generate([family], level, 50, 0).values()) for level in range(1, 11)]
    assert sizes == sorted(sizes)


SUM = Problem("Ben has 10 apples. Ben gives away 2. How many apples does Ben have now?", "")
ORDER = Problem("Leo is taller than Ben. Who is the shortest?", "", "word", ("Alice", "Ben", "Leo"), "is the shortest")
KEY = Problem("Leo gives the key to Ben. Who has the key now?", "", "word", ("Ben", "Leo"), "has the key")
LIAR = Problem("Zoe says Sam lies. Does Zoe tell the truth?", "", "word", ("yes", "no"))
BALL = Problem("Which?\n(A) red ball\n(B) dark red ball\n(C) cup", "", "letter", ("red ball", "dark red ball", "cup"))
CITY = Problem("What is the capital of France?", "", "text")


@pytest.mark.parametrize(
    ("problem", "output", "answer"),
    [
        (SUM, "Ben has 8 apples left after giving away 2.", "8"),
        (SUM, "10-2=8.0", "8"),
        (SUM, "He has **eight** left.", "8"),
        (SUM, "He has twenty-one apples.", "21"),
        (SUM, "Ben has one apple.", "1"),
        (SUM, "He has -8 apples.", "-8"),
        (SUM, "He has 1,200 apples.", "1200"),
        (SUM, "They cost $5.00.", "5"),
        (SUM, "The answer is -$1,200.50", "-1200.5"),
        (SUM, r"So we get $\boxed{\frac{3}{4}}$, of 12.", "0.75"),
        (SUM, "#### Step 1\n10 - 3 = 7\n#### 7", "7"),
        (SUM, "**Final answer:**\n\n7", "7"),
        (SUM, "The answer is 10 - 2 = 8.", "8"),
        (SUM, "The answer is 7. Wait, no: the answer is 8.", "8"),
        (SUM, "The answer is 8. In 1999 it was different.", "8"),
        (SUM, "Ben has 8 apples now. An apple has about 95 calories.", "8"),
        (SUM, "He has 8. If he had eaten 3 more, he would have 5.", "8"),
        (SUM, "Ben has 2 apples now.", "2"),
        (SUM, "Ben gives away 2 apples.", None),
        (SUM, "He has 7 or 8.", None),
        (SUM, "The answer is not 7.", None),
        (SUM, "<think>maybe 8</think>It is 7.", "7"),
        (SUM, "maybe 8</think>It is 7.", "7"),
        (SUM, "<think>The answer is 8.", None),
        (SUM, "**Answer:** After giving away 2, Ben has 8 apples.", "8"),
        (SUM, "Let's find the answer:\n\n1. Ben has 10 apples.\n2. 10 - 2 = 8.\nSo Ben has 8 apples.", "8"),
        (SUM, "The answer is 8.\n\nTo check the answer: 8 + 2 = 10.", "8"),
        (SUM, "\\boxed{13}.\nWait, that is wrong. The answer is 8.", "8"),
        (SUM, "Note that 10-2=8, so the answer is 8.", "8"),
        (SUM, "<answer>\n18\u202f000\n</answer>", "18000"),
        (SUM, r"\boxed{2\frac{1}{2}}", "2.5"),
        (SUM, r"\boxed{2\sqrt{3}}", None),
        (SUM, r"\boxed{10^{3}}", "1000"),
        (SUM, "The answer is 1.5 million.", "1500000"),
        (KEY, "The answer is Ben (Leo has the key at first).", "Ben"),
        (BALL, "(A) red ball\n(B) dark red ball\n(C) cup\n\n**Answer:**\n\n**(C) cup**", "C"),
        (BALL, "The answer is (B), as (A) is incorrect.", "B"),
        (BALL, "The answer is B since it is dark.", "B"),
        (BALL, r"\boxed{\mathbf{B}}", "B"),
        (CITY, "The answer is St. Louis!", "st. louis"),
        (SUM, "Does he have 8?", None),
        (SUM, "Here is one sentence.", None),
        (SUM, "1. Count them.\n2. Take some away.\n3. Count again.", None),
        (ORDER, "Alice is taller than Leo, so the shortest person is Ben.", "Ben"),
        (ORDER, "Ben is the shortest, and Alice is the tallest.", "Ben"),
        (ORDER, "Ben is the shortest. Leo is the second shortest.", "Ben"),
        (ORDER, "Ben.", "Ben"),
        (ORDER, "Ben is the tallest.", None),
        (ORDER, "Ben is not the shortest.", None),
        (ORDER, "Ben or Leo is the shortest.", None),
        (ORDER, "Answer: Leo is taller than Ben.", None),
        (KEY, "At first Leo has the key. Then Ben has the key.", "Ben"),
        (KEY, "The key is with Ben.", "Ben"),
        (LIAR, "No, she lies.", "no"),
        (LIAR, "Zoe does not tell the truth.", "no"),
        (LIAR, "No one can say.", None),
        (LIAR, "Yes or no, it depends.", None),
        (BALL, "(B)", "B"),
        (BALL, "B", "B"),
        (BALL, "A cup, I think.", "C"),
        (BALL, "It is the dark red ball.", "B"),
        (BALL, "(C) cup\nOption (A) would need a ball.", "C"),
        (BALL, "(A) red ball\n(B) dark red ball\n(C) cup", None),
        (BALL, "(A) red ball\n(B) dark red ball\n(C) cup\nThe answer is B.", "B"),
        (BALL, "The answer is (A) or (B).", None),
        (BALL, "The answer is (D).", None),
        (CITY, 'France is large. The answer is "Paris".', "paris"),
        (CITY, "Paris.\nIt lies on the Seine.", "paris"),
    ],
)
def test_the_answer_is_found_in_the_output(problem, output, answer):
    assert extract(problem, output) == answer


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("The answer is 8 apples, because he gave", "8"),
        ("The answer is 1,2", None),
        ("First he has 10 - 1 = 9. Then he", None),
        ("Ben has 8 apples now. Apples are a", "8"),
    ],
)
def test_an_output_that_was_cut_off_counts_only_if_it_had_answered(output, answer):
    assert extract(SUM, output, is_cut_off=True) == answer


def test_outputs_of_real_models_are_read_as_they_were_labelled():
    """Outputs that were sampled from SmolLM2 135M and 360M on our own problems, and model-labelled."""
    rows = [json.loads(line) for line in Path(__file__).with_name("real_answers.jsonl").read_text().splitlines()]
    found = [extract(Problem(**row["problem"]), row["output"], is_cut_off=row["cut_off"]) for row in rows]
    misread = [(row, given) for row, given in zip(rows, found, strict=True) if given != row["label"]]
    assert len(misread) <= 0.08 * len(rows), misread  # some mean two things
    assert not [row for row, given in misread if row["problem"]["answer"] in (given, row["label"])]  # and no mark moves


PIECES = st.sampled_from(
    [*"0123456789,./-$()=*\n? ", "answer is ", "\\boxed{", "}", "<think>", "Ben", " or ", "one", "ſix", "yes", "(B)"]  # noqa: RUF001
)


@settings(max_examples=400)
@given(st.lists(PIECES | st.text(max_size=3), max_size=12).map("".join), st.booleans())
def test_any_output_gives_a_possible_answer_or_none(output, is_cut_off):
    for problem, possible in ((ORDER, ORDER.choices), (LIAR, LIAR.choices), (BALL, "ABC")):
        assert extract(problem, output, is_cut_off=is_cut_off) in (None, *possible)
    number = extract(SUM, output, is_cut_off=is_cut_off)
    assert number is None or (math.isfinite(float(number)) and plain_number(number) == number)
