"""The settings of the fidelity suite, in process and on a server."""

from dataclasses import dataclass

from bench.spec.common import (
    ModelSettings,
    ReferenceSettings,
    RunSettings,
    cases_setting,
    output_tokens_setting,
    prompts_setting,
)
from bench.spec.errors import InputError
from bench.spec.servers import MAX_CONCURRENCY, ServedSettings
from bench.spec.settings import Role, like, setting
from storage.records import Params

CANDIDATES = 20  # that a deployment lists at each step. Most servers give no more.


@dataclass(frozen=True, kw_only=True)
class Scoring(ReferenceSettings):
    prompts: str = prompts_setting()
    cases: int = cases_setting(16, "How many prompts.")
    output_tokens: int = output_tokens_setting(96, "Most tokens in a reply.")
    concurrency: tuple[int, ...] = setting(
        (4,),
        Role.PARAMETER,
        "Requests in progress at once. Some faults show only under load.",
        minimum=1,
        maximum=MAX_CONCURRENCY,
    )

    def points(self) -> list[Params]:
        return [{"concurrency": users} for users in sorted(self.concurrency)]


@dataclass(frozen=True, kw_only=True)
class Settings(Scoring, RunSettings):
    pass


@dataclass(frozen=True, kw_only=True)
class OnAServer(Scoring, ServedSettings):
    reference_gpus: int = setting(
        0,
        Role.INCIDENTAL,
        "GPUs for a reference that the run loads, beside any that the server has. 0: the CPU.",
        minimum=0,
        maximum=64,
    )
    trust_remote_code: bool = like(ModelSettings, "trust_remote_code")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.reference:
            raise InputError(
                "fidelity compares the server with a reference. Set reference to the original model's hub name or "
                "folder, or to a declared server.",
                field="reference",
            )

    def gpus_for_reference(self) -> int:
        return self.reference_gpus

    def most_at_once(self) -> int:
        return max(self.concurrency)

    def longest_request(self) -> int:
        return self.output_tokens
