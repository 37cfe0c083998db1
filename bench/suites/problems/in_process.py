"""Turns problems into a loaded model's tokens, and its tokens into outputs."""

from collections.abc import Mapping, Sequence

from bench.engines.model import Model
from bench.suites.problems.marking import Output
from bench.suites.problems.posing import prompt_text
from bench.suites.problems.problem import Problem
from bench.suites.problems.settings import ProblemSettings
from bench.suites.problems.thoughts import OPENING, opens_thought


def encode_prompts(
    model: Model, settings: ProblemSettings, problems: Mapping[str, Problem], spare: int = 0
) -> dict[str, Sequence[int]]:
    """Each problem's prompt. The model must have room for it, its answer, and `spare` more tokens."""
    texts = {case: prompt_text(settings, problem, is_chat=model.is_chat) for case, problem in problems.items()}
    prompts: dict[str, Sequence[int]] = {case: model.prompt(text) for case, text in texts.items()}
    model.require_room(max(map(len, prompts.values())), settings.limit + spare)
    return prompts


def read_output(model: Model, prompt: Sequence[int], tokens: Sequence[int]) -> Output:
    """Decodes an output with the tags around its thoughts. Those may be special tokens, or opened by the prompt."""
    has_ended, decode = tokens[-1] in model.end_tokens, model.tokenizer.decode
    opened = OPENING if opens_thought(decode(prompt[-8:])) else ""
    return Output(opened + decode(tokens[: len(tokens) - has_ended]), not has_ended)
