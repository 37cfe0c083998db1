"""The settings that say which problems are posed, and how."""

from dataclasses import dataclass

from bench.spec.common import cases_setting, output_tokens_setting, seed_setting
from bench.spec.errors import InputError
from bench.spec.settings import Role, setting
from bench.suites.problems.families import FAMILIES, HARDEST, MAX_PROBLEMS

EASY = 2  # up to this difficulty, problems need no working
# Without an instruction, small models spend their tokens on announcing a solution.
INSTRUCTIONS = {
    "brief": "Answer in one sentence.",
    "steps": 'Think step by step, and end with "The answer is", followed by the answer.',
    "plain": "",
}
_ROOM = {"brief": 48, "steps": 768, "plain": 768}


@dataclass(frozen=True, kw_only=True)
class ProblemSettings:
    problems: str = setting(
        "",
        Role.IDENTITY,
        "A file of questions and answers (JSONL, JSON, CSV or Parquet). Empty: the built-in families.",
        reach="problems",
    )
    families: tuple[str, ...] = setting(
        tuple(FAMILIES), Role.IDENTITY, "Kinds of built-in problem, taken in turn.", choices=tuple(FAMILIES)
    )
    difficulty: int = setting(
        1, Role.IDENTITY, "The difficulty of the built-in problems. 1 suits a 135M model.", minimum=1, maximum=HARDEST
    )
    cases: int = cases_setting(64, "How many problems.")
    style: str = setting(
        "auto",
        Role.IDENTITY,
        "The instruction after each question. brief asks for one sentence, steps for the working, and plain adds "
        f"nothing. auto is brief for built-in problems up to difficulty {EASY}, else steps.",
        choices=("auto", *INSTRUCTIONS),
    )
    output_tokens: int = output_tokens_setting(
        0, f"Most tokens in an answer. 0: {_ROOM['brief']} for the brief style, else {_ROOM['steps']}.", minimum=0
    )
    concurrency: int = setting(16, Role.IDENTITY, "Problems that are answered at once.", minimum=1, maximum=4096)
    seed: int = seed_setting(Role.IDENTITY, "Picks the problems.")

    def check_problems(self) -> None:
        if self.problems and (self.families, self.difficulty) != (ProblemSettings.families, ProblemSettings.difficulty):
            raise InputError(
                "families and difficulty are for the built-in problems. Leave them out, or problems.", field="problems"
            )
        if not self.problems and self.cases > MAX_PROBLEMS:
            raise InputError(
                f"there are at most {MAX_PROBLEMS:,} built-in problems. Lower cases, or give a file as problems.",
                field="cases",
            )

    @property
    def chosen_style(self) -> str:
        automatic = "steps" if self.problems or self.difficulty > EASY else "brief"
        return automatic if self.style == "auto" else self.style

    @property
    def limit(self) -> int:
        return self.output_tokens or _ROOM[self.chosen_style]
