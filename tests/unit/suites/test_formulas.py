"""Mathematical answers, from the file's answer to the mark of an output."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.importers.problems import read_problems
from bench.suites.problems.extraction import extract
from bench.suites.problems.formulas import are_same
from bench.suites.problems.problem import Problem
from bench.suites.problems.thoughts import opens_thought

ROOTS = "Enter all solutions, separated by commas."
FORMS = (r"So we get $\boxed{%s}$.", "The answer is $%s$.", "**Final answer:**\n\\[\n%s\n\\]\nI hope that helps.")


@pytest.fixture
def posed(tmp_path):
    def problem(answer, question="Find it."):
        rows = [{"problem": question, "answer": answer}, {"problem": "And this?", "answer": r"\pi"}]
        (path := tmp_path / "problems.json").write_text(json.dumps(rows))
        return Problem(**read_problems(path)[0])

    return problem


def marks(problem, given):
    return {problem.is_right(extract(problem, form % given)) for form in FORMS}


# The file's answer, another spelling of it, and a near miss.
ANSWERS = [
    (r"\frac{\sqrt{7}}{7}", r"\dfrac{1}{\sqrt7}", r"\frac{\sqrt{7}}{6}"),
    (r"\frac{\sqrt{e^{5}}}{3}", r"\frac13 e^{5/2}", r"\frac{\sqrt{e^{3}}}{3}"),
    ("7", "x = 7", r"\frac{\sqrt{7}}{7}"),
    ("7", r"7 \text{ cm}^2", "7x"),
    ("7", r"7^\circ", "7, 8"),
    ("7", r"\frac{\frac{14}{1}}{2}", r"7\pi"),
    (r"\frac73", "7/3", r"\frac37"),
    (r"2\frac{1}{4}", "2.25", r"\frac{2}{4}"),
    (r"\frac{3016}{3017}", "3016/3017", r"\frac{3017}{3018}"),
    (r"75^{\circ}", "75", "57"),
    (r"12\mbox{ feet}^2", "12", "144"),
    (r"\frac{10}3\text{ hours}", "10/3", "10"),
    ("c + ab", "ab + c", "c + ac"),
    (r"\$41,\!200", "41200", "41"),
    (r"$35\%$", "35", "3.5"),
    ("2^{200}", "4^{100}", "2^{200} + 1"),
    (r"4\pi", r"\pi \cdot 4", "12.57"),
    ("3 - 2i", "-2i + 3", "3 + 2i"),
    ("(a + 1)(b - 4)", "ab - 4a + b - 4", "(a - 4)(b + 1)"),
    (r"\frac{(2n)!}{n!}", "(2n)! / n!", "2"),
    (r"\tan x", r"\frac{\sin x}{\cos x}", r"\cot x"),
    (r"\log_2 3", r"\frac{\ln 3}{\ln 2}", r"\log_3 2"),
    (r"\sqrt[3]{4}", "2^{2/3}", r"\sqrt{4}"),
    ("y = 3x - 1", "3x - 1", "y = 3x + 1"),
    ("x^2 + y^2 = 1", "2 - 2x^2 - 2y^2 = 0", "1"),
    ("x = 4", "4", "y = 4"),
    ("x = 1, y = 2", "y = 2, x = 1", "x = 2, y = 1"),
    (r"\left( 2, \frac{\pi}{3} \right)", r"(r, \theta) = (2, \pi/3)", r"(\frac{\pi}{3}, 2)"),
    ("(1,6]", r"1 < x \le 6", "[1,6]"),
    (r"(-\infty, 0) \cup (5, \infty)", r"(5, +\infty) \cup (-\infty, 0)", r"(-\infty, 0) \cup [5, \infty)"),
    (r"2 \pm \sqrt{3}", r"2 - \sqrt3 \text{ and } 2 + \sqrt3", r"2 + \sqrt{3}"),
    (r"\begin{pmatrix} 1/2 \\ -3 \end{pmatrix}", "(0.5, -3)", "(-3, 0.5)"),
    (
        "\\begin{pmatrix} 1 & 2 \\\\\n 3 & 4 \\end{pmatrix}",
        r"\begin{bmatrix}1&2\\3&4\end{bmatrix}",
        r"\begin{pmatrix}1&3\\2&4\end{pmatrix}",
    ),
    ("31_{7}", "31_7", "31_8"),
    (r"\text{west}", r"\text{West}", r"\text{stew}"),
    (r"\text{(D)}", "D", "(B)"),
]


@pytest.mark.parametrize(("answer", "same", "other"), ANSWERS)
def test_a_right_answer_is_right_in_any_spelling(posed, answer, same, other):
    assert marks(posed(answer), answer) == marks(posed(answer), same) == {True}


@pytest.mark.parametrize(("answer", "same", "other"), ANSWERS)
def test_a_near_miss_is_wrong(posed, answer, same, other):
    assert marks(posed(answer), other) == {False}


@pytest.mark.parametrize(
    ("question", "answer", "given", "is_right"),
    [
        (ROOTS, "-3,4", "4, -3", True),
        (ROOTS, "-3,4", "x = 4 or x = -3", True),
        (ROOTS, "-3,4", "-3", False),
        (ROOTS, "-3,4", "-3.4", False),
        (ROOTS, "15,105", "105, 15", True),
        ("Give both roots, the smaller first.", "-3,4", "4, -3", False),
        (r"Simplify $\sqrt{12}$.", r"2\sqrt{3}", r"\sqrt{12}", False),
        (r"Which is even? $\textbf{(A)}\ 3 \qquad\textbf{(B)}\ 4$", "B", r"\textbf{(B)}\ 4", True),
        ("Name an even digit.", ["2", "4"], "4", True),
        ("Name an even digit.", "['2', '4']", "4", True),
        ("Name an even digit.", ["2", "4"], "3", False),
        ("Name the city.", ["New York", "NYC"], "nyc", True),
    ],
)
def test_the_question_and_the_file_say_what_else_is_right(posed, question, answer, given, is_right):
    assert marks(posed(answer, question), given) == {is_right}


@pytest.mark.parametrize("depth", [1, 3, 40, 400])
def test_a_box_is_read_at_any_depth(posed, depth):
    answer = r"\sqrt{" * depth + "x" + "}" * depth
    problem = Problem("Find it.", answer, "formula")
    assert problem.is_right(extract(problem, rf"The answer is $\boxed{{{answer}}}$."))
    assert not problem.is_right(extract(problem, rf"The answer is $\boxed{{{answer.replace('x', 'y')}}}$."))


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (r"The roots are $\boxed{1}$ and $\boxed{-2}$.", "1, -2"),
        (r"We get $\boxed{2x}$. Note that the answer is a multiple of two.", "2x"),
        ("So the number of ways is 2^n / n!.", "2^n / n!"),
        (r"The answer is \(\sqrt{2}\), since the square is 2.", r"\(\sqrt{2}\)"),
    ],
)
def test_a_formula_is_found_among_words(output, answer):
    assert extract(Problem("Find it.", "", "formula"), output) == answer


@pytest.mark.parametrize("output", [r"The answer is $2\sqrt{3} ", r"So $\boxed{\frac{1}{2}", "2x + 1 "])
def test_the_start_of_a_formula_is_no_answer(output):
    assert extract(Problem("Find it.", "", "formula"), output, is_cut_off=True) is None


@pytest.mark.parametrize("opening", ["<think>", "[THINK]", "<seed:think>", "◁think▷", "<|channel>thought", "<thought>"])
def test_a_thought_that_was_cut_off_is_no_answer(opening):
    assert extract(Problem("?", "8"), rf"{opening} So \boxed{{8}}. Wait, ", is_cut_off=True) is None


@pytest.mark.parametrize(
    ("prompt", "is_open"), [("user<think>\n", True), ("user<thought>", True), ("<think>\n\n</think>\n", False)]
)
def test_a_prompt_may_open_a_thought(prompt, is_open):
    assert opens_thought(prompt) == is_open


@pytest.mark.parametrize(
    "formula",
    ["9^{9^{9^{9}}}", "(10^{9})!", "1e999999999", "9" * 5000, "(" * 3000, r"\sqrt" * 299, "1/0", "__import__('os')"],
    ids=lambda formula: formula[:20],
)
def test_a_formula_without_a_value_that_we_can_hold_is_wrong(formula):
    assert not are_same(r"\sqrt{2}", formula)
    assert extract(Problem("?", "2"), rf"\boxed{{{formula}}}") != "2"


PIECES = [*"0129xei+-*/^_!,.=<>(){}[]&$ ", r"\frac", r"\sqrt", r"\pm", r"\cup", r"\log", r"\{", r"\}", r"\text{", "999"]
FORMULAS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(FORMULAS)
def test_any_formula_equals_itself(formula):
    assert are_same(formula, formula)


@given(FORMULAS)
def test_no_formula_equals_an_unrelated_one(formula):
    assert not are_same(r"\sqrt{73}", formula)
