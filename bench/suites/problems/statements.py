"""Reads the value that one sentence gives: a number, a word, an option's letter, a formula or a text."""

import re
import string

from bench.suites.problems.formulas import as_number, is_readable
from bench.suites.problems.latex import before_prose, delimited
from bench.suites.problems.problem import Problem, plain_fraction, plain_number, plain_text

HEDGE = "\0"  # in place of a value, where a sentence gives two

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_VALUES = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS, 2)}
_POWERS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9}
_NUMBER = re.compile(
    r"(?<![\w.])(?:(?<![\d)] )(?<!\))-[$€£]?)?(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,30}(?!\d)|(?=\.\d))"
    r"(?:\.\d{1,30}|(?: \d{1,3})?/\d{1,9})?(?!st\b|nd\b|rd\b|th\b)"
    rf"|(?<![\w-])(?:(?:{'|'.join(_TENS)})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_VALUES)})(?![\w-])",
    re.IGNORECASE,
)
_OPERATOR = r"(?:[-+*/×÷^]|\\times|\\cdot|\\div)"
# What shows that digits are a part of something else: a command, a power, a variable, or a list.
_MORE_THAN_A_NUMBER = re.compile(r"\\[a-z]|[{^√π]|\d[abinxyz]\b|\d(?:, ?-|, \d|,(?!\d{3}\b)\d)")
_UNIT_WITH_A_POWER = re.compile(r"(?<=[\d}]) +(?!pi)(?:[a-z/]{2,}|m) ?\^\{?[23]\}?")
WITHIN_A_FORMULA = r"(?:\\sqrt ?|√)[{(]?|\}\{|frac\{"
_EQUALS = re.compile(r"[=≈]|\bequals\b|\bis equal to\b")
_CONSEQUENCE = re.compile(r"\b(?:so|therefore|thus|which means|making|leaving)\b", re.IGNORECASE)
_REASON = re.compile(r"[:;]\s| \((?=[a-z])|, (?:as|which)\b|\b(?:because|since|after|instead of)\b|, not\b")
_FILLER = "a an the of in on at to for is are was be will do does did how many much what who he she they it i you"
_FILLERS = {*_FILLER.split(), "this", "that", "there", "so", "therefore", "thus", "we", "can", "conclude", "not"}
_SURELY = r"(?: (?:now|clearly|therefore|also|currently|finally|still))?"


def marked_value(problem: Problem, text: str) -> str | None:
    """The answer in the text that follows a mark such as "the answer is"."""
    if re.match(r"not\b", text, re.IGNORECASE) and problem.kind != "text":
        return None
    if problem.kind == "formula":
        return _formula(text)
    if problem.kind == "number":
        return _number_of_formula(text) or _marked_digits(problem, text)
    if problem.kind == "letter":
        opening = re.match(r"\W*(?i:option |choice )?([A-Z])\b(?!\W*(?:or|and)\b)(?:(?<![AI])|(?! [a-z]))", text)
        is_option = opening and opening[1] in string.ascii_uppercase[: len(problem.choices)]
        return opening[1] if opening and is_option else _letter(problem, text)
    if problem.kind == "word":
        leading = _leading_word(problem, text, r"(?! is| has| gives| gave| starts| and \w+ swap)")
        named = set(re.findall(rf"\b(?:to|with|by) ({_alternatives(problem)})\W*$", text)) if problem.asked else set()
        return leading or _claim(problem, text) or _word(problem, text) or _only(named)
    return plain_text(text) or None


def digits_mislead(problem: Problem, marked: str) -> bool:
    """Whether a marked formula is another number than its digits suggest."""
    return _number_of_formula(marked) not in (None, _marked_digits(problem, marked) or HEDGE)


def _number_of_formula(text: str) -> str | None:
    """None if the text opens with no formula, so that its digits can be read as they stand. \\sqrt{5} is not 5."""
    bare, units = _UNIT_WITH_A_POWER.subn("", text)
    formula = before_prose(bare)
    is_formula = (units or _MORE_THAN_A_NUMBER.search(formula)) and re.search(r"\d", formula)
    if not is_formula or ("=" in text and "=" not in formula):  # a calculation with words in it
        return None
    value = as_number(formula)
    return (value is not None and plain_fraction(value)) or HEDGE


def _marked_digits(problem: Problem, text: str) -> str | None:
    found = _numbers(text)
    if found and not _is_operand(found[0]) and len(re.findall(r"\w+", text[: found[0].start()])) <= 1:
        return _number(found[0])
    return _stated_number(problem, text) or (HEDGE if found and _is_operand(found[0]) else None)


def stated_value(problem: Problem, sentence: str) -> str | None:
    if problem.kind == "formula":
        return _formula(re.split(r"\b(?:is|are|be|get|equals)\b:?", sentence)[-1])
    if problem.kind == "number":
        return _stated_number(problem, sentence)
    if problem.kind == "letter":
        return _letter(problem, sentence)
    if problem.kind == "word":
        return _claim(problem, sentence) or _word(problem, sentence)
    return plain_text(sentence) or None


def answers_directly(problem: Problem, sentence: str) -> bool:
    """Whether a sentence that states a value is an answer to the question, and not a step on the way."""
    if len(sentence.split()) <= 2 and not _EQUALS.search(sentence):
        return True
    if problem.kind == "number":
        return _share_of_question(problem, sentence) >= 0.75
    return problem.kind not in ("text", "formula")


def _formula(text: str) -> str | None:
    """The one that the text opens with, or else its only one."""
    text = text.strip("*. ")
    if re.fullmatch("[a-z]{2,3}", text) and list(text) == sorted(set(text)):  # such as xy, which looks like a word
        return text
    if (opening := before_prose(text)) and (opening == text or opening not in ("a", "A", "I")):
        return opening if is_readable(opening) or re.search(r"[\\$^\d]", opening) else None
    return found[0] if len(found := list(delimited(text))) == 1 else None


def _stated_number(problem: Problem, sentence: str) -> str | None:
    """In "she has 8 left after giving away 2" the last number only repeats the question."""
    clause = next((part for part in reversed(_CONSEQUENCE.split(sentence)) if _numbers(part)), "")
    reason = _REASON.search(clause, _numbers(clause)[0].end()) if clause else None
    given = {_number(each) for each in _numbers(problem.question)}
    for part in (clause[: reason.start()], clause) if reason else (clause,):
        *before, result = _EQUALS.split(part)
        found = [e for e in _numbers(result) if not _is_operand(e) and not result[: e.start()].endswith("not ")]
        if before and found:
            return _number(found[0])
        new = [each for each in found if _number(each) not in given]
        if chosen := [_number(each) for each in new or found if new or _is_asserted(problem, each)]:
            return HEDGE if HEDGE in chosen else chosen[-1] if len(chosen) <= 2 else None  # more are a list
    return None


def _is_asserted(problem: Problem, found: re.Match[str]) -> bool:
    """A number of the question may be the answer too, but not in the question's own phrase."""
    before = found.string[: found.start()].rstrip(" $").split()[-2:]
    if before[-1:] in ([], ["is"], ["was"], ["be"], ["becomes"]) or before == ["total", "of"]:
        return bool(before) or answers_directly(problem, found.string) or "left" in found.string
    is_later = re.search(r"\b(?:now|left)\b", found.string)
    is_echo = f"{before[-1]} {found[0]}" in problem.question
    is_amount = before[-1] in ("has", "have", "had", "only", "exactly") or answers_directly(problem, found.string)
    return bool(is_later or not is_echo) and is_amount and _share_of_question(problem, found.string) >= 0.5


def _numbers(text: str) -> list[re.Match[str]]:
    """The word "one" counts only after a verb: it is far more often a pronoun, or the "one sentence" asked for."""

    def is_number(found: re.Match[str]) -> bool:
        if found[0].lower() != "one":
            return True
        is_counted = re.search(r"(?:^|\b(?:has|have|is|be|only|just|with) )$", text[: found.start()][-9:])
        return bool(is_counted and not re.match(r" (?:of|sentence|way|can|who)\b", text[found.end() :]))

    return list(filter(is_number, _NUMBER.finditer(text)))


def _is_operand(found: re.Match[str]) -> bool:
    before, after = found.string[: found.start()], found.string[found.end() :]
    follows = re.search(rf"[\w)%]\s*{_OPERATOR}\s*\(?\$?$", before[-12:])
    return bool(follows or re.match(rf"%?(?: [a-z]+)?\)?\s*(?:{_OPERATOR}|x )\s*\(?[$\d]", after))


def _number(found: re.Match[str]) -> str:
    after = found.string[found.end() : found.end() + 20]
    if re.match(r" or \$?\d|\s*(?:\^|√|π|\\sqrt|\\pi)| (?:hundred|thousand) (?:and )?(?:\w+ty|\w+teen)\b", after):
        return HEDGE  # or a part of a number that we cannot read
    if re.search(rf"(?:{WITHIN_A_FORMULA})$", found.string[: found.start()][-8:]):
        return HEDGE
    if found[0][0].isalpha():
        value = str(sum(_VALUES[word] for word in re.split("[- ]", found[0].casefold()) if word in _VALUES))
    else:
        value = plain_number(re.sub("[$€£]", "", found[0]))
    scale = next((power for word, power in _POWERS.items() if re.match(rf" {word}\b", after)), 0)
    return plain_number(f"{value}e{scale}") if scale else value


def _letter(problem: Problem, text: str) -> str | None:
    letters = string.ascii_uppercase[: len(problem.choices)]
    marked = re.findall(
        rf"\(([{letters}])\)|(?i:\b(?:option|choice) )([{letters}])\b|^\W*([{letters}])(?:[).:,]|\W*$| or\b| because\b)"
        rf"|\bor ([{letters}])\b|^\W*([{letters.lower()}])\W*$",
        text,
    )
    if re.search(r"\b(?:incorrect|wrong|ruled out|not (?:correct|true|possible))\b", text):
        return None
    quoted = {
        letter: plain
        for letter, option in zip(letters, problem.choices, strict=True)
        if (plain := plain_text(option)) and re.search(rf"(?<![\w-]){re.escape(plain)}(?![\w-])", plain_text(text))
    }
    longest = [a for a, own in quoted.items() if not any(own in other and own != other for other in quoted.values())]
    return _only({"".join(groups).upper() for groups in marked} or set(longest))


def _claim(problem: Problem, sentence: str) -> str | None:
    """Whom the sentence says that the question's words are true of."""
    if not problem.asked:
        return None
    name, (verb, _, rest) = rf"\b({'|'.join(problem.choices)})\b", problem.asked.partition(" the ")
    verbs = "is|must be|would be|will be" if verb == "is" else "has|holds|must have|will have|ends up with|is holding"
    who = r"(?: (?:person|one|in the \w+|of (?:them|all|the \w+)|now|at the end))*"
    claims = [
        rf"(?:{name} or )?{name},?(?: who)?{_SURELY} (?:{verbs}){_SURELY} (?:the )?{rest}\b",
        rf"(?i:(?<!second )(?<!third ){rest}){who}(?:{_SURELY} (?:is|must be|would be){_SURELY}(?: with| held by)?|:)"
        rf" {name}(?: or {name})?",
        rf"mak(?:es|ing) {name} the {rest}\b()",
        rf"^{name}\b.*\b(?:he|she){_SURELY} (?:{verbs}){_SURELY} the {rest}\b()",
    ]
    return _only({each for claim in claims for found in re.findall(claim, sentence) for each in found if each})


def _word(problem: Problem, sentence: str) -> str | None:
    """A choice that stands alone, opens the sentence before a comma, or ends it after "is"."""
    if found := _leading_word(
        problem, re.sub(r"^(?i:so|therefore|thus|it is|it's),? ", "", sentence), r"(?=\W*$|[,;])"
    ):
        is_list = problem.asked and len(re.findall(rf"\b(?:{_alternatives(problem)})\b", sentence)) > 1
        return None if is_list and found != HEDGE else found
    if problem.asked:
        return None
    if ending := re.search(rf"(?:\bis|\bare|\bbe|\bto|=|:) \W?({_alternatives(problem)})\W*$", sentence, re.IGNORECASE):
        return _as_listed(problem, ending[1])
    if "yes" in problem.choices and _content(sentence) == _content(_last_question(problem)):
        return "no" if re.search(r"\bnot\b|n't\b", sentence) else "yes"  # the question, as a statement
    return None


def _leading_word(problem: Problem, text: str, then: str) -> str | None:
    word = f"({_alternatives(problem)})"
    if re.match(rf"\W*{word} or {word}\b", text, re.IGNORECASE):
        return HEDGE
    found = re.match(rf"\W*{word}\b{then}", text, re.IGNORECASE)
    return _as_listed(problem, found[1]) if found else None


def _alternatives(problem: Problem) -> str:
    return "|".join(map(re.escape, sorted(problem.choices, key=len, reverse=True)))


def _as_listed(problem: Problem, word: str) -> str | None:
    return next((choice for choice in problem.choices if choice.casefold() == word.casefold()), None)


def _only(values: set[str]) -> str | None:
    return HEDGE if len(values) > 1 else next(iter(values), None)


def _last_question(problem: Problem) -> str:
    asked = problem.question.rpartition("?")[0] or problem.question
    last = re.split(r"[.!?]\s|\n", asked)[-1]
    return "".join(re.findall(r"(?i)\b(?:how|what)\b.*", last)) or last


def _share_of_question(problem: Problem, sentence: str) -> float:
    asked = _content(_last_question(problem)) - {"now"}
    return len(asked & _content(sentence)) / max(1, len(asked))


def _content(text: str) -> set[str]:
    """The words that carry meaning, without their endings."""
    words = re.findall(r"[a-z]+", text.lower().replace("n't", ""))
    return {
        "have" if word in ("has", "had") else re.sub("(?<=...)(ing|s)$", "", word) for word in set(words) - _FILLERS
    }
