"""Finds the answer in a model's output. An output that gives none, or hedges between two, has none."""

import re

from bench.suites.lookahead.problems import Problem

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_WORDS = {word: str(n) for n, word in enumerate(f"{_UNITS} sixteen seventeen eighteen nineteen twenty".split())}
_DIGITS = r"(?:(?<![\w)] )(?<![\w)])-|(?<=[a-z] )-)?\d+(?:,\d{3})*(?:\.\d+)?"
# "One" is left out: it is far more often a pronoun, or the instruction's "one sentence".
_NUMBER = rf"{_DIGITS}|(?<![\w-])(?:{'|'.join(word for word in _WORDS if word != 'one')})(?![\w-])"
_MARKED = re.compile(rf"(?:####|\\boxed\{{|answer(?: is)?:?)[\s$]*({_NUMBER})(?!\d|\s*[-+] *\d)", re.IGNORECASE)


def extract(problem: Problem, output: str) -> str | None:
    text = re.sub(r"<think>.*?(</think>|$)", "", output, flags=re.DOTALL).rpartition("</think>")[2]
    text = text.partition("\nQuestion:")[0].replace("*", "")  # a base model goes on to ask its own question
    return _name(problem, text) if problem.names else _number(problem, text)


def _statements(text: str) -> list[str]:
    """The sentences that are not questions, last first."""
    sentences = re.split(r"(?<=[.!?])\s+|\n+", text.strip())
    return [sentence for sentence in reversed(sentences) if not sentence.endswith("?")]


def _name(problem: Problem, text: str) -> str | None:
    name = rf"\b({'|'.join(problem.names)})\b"
    verb = r"(?:is|must be|would be)(?: (?:clearly|therefore|also))?"
    claims = (
        rf"{name},? (?:who )?{verb} (?:the )?{problem.asked}\b",
        rf"(?i:{problem.asked})(?: (?:person|one|in the \w+|of (?:them|all|the three)))*(?: {verb}|:) {name}",
        rf"mak(?:es|ing) {name} the {problem.asked}\b",
        rf"(?i:answer)(?: is)?:? {name}(?! is \w+ than)",
    )
    for sentence in _statements(text):
        if claimed := {found for claim in claims for found in re.findall(claim, sentence)}:
            return claimed.pop() if len(claimed) == 1 else None
    bare = re.fullmatch(rf"(?:It is |It's )?{name}\.?", text.strip().partition("\n")[0])
    return bare[1] if bare else None


def _number(problem: Problem, text: str) -> str | None:
    if marked := _MARKED.findall(text):
        return _canonical(marked[-1])
    given = set(re.findall(r"\d+", problem.question))
    for sentence in _statements(text):
        if numbers := [_canonical(found) for found in re.findall(_NUMBER, sentence, re.IGNORECASE)]:
            # In "she has 8 left after giving away 2" the last number only repeats the question.
            return next((number for number in reversed(numbers) if number not in given), numbers[0])
    return None


def _canonical(number: str) -> str:
    plain = _WORDS.get(number.lower(), number.replace(",", ""))
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
