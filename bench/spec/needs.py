"""What a benchmark or a run may ask of its worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.spec.errors import InputError, at
from bench.spec.settings import Role, as_json, as_text, parse_settings, setting

EACH = "each"


@dataclass(frozen=True, kw_only=True)
class Needs:
    worker: str = setting("", Role.INCIDENTAL, "Run only on the worker of this name.")
    gpu: str = setting("", Role.INCIDENTAL, "Whole words of the GPU's name, in any case, such as `H100` or `RTX 4090`.")
    gpu_memory_gb: float = setting(0.0, Role.INCIDENTAL, "The least memory of each GPU.", minimum=0, maximum=100_000)
    memory_gb: float = setting(0.0, Role.INCIDENTAL, "The least memory of the machine.", minimum=0, maximum=1_000_000)
    tags: tuple[str, ...] = setting((), Role.INCIDENTAL, "Tags that the worker must all have.")
    hardware: str = setting(
        "", Role.INCIDENTAL, f"A kind of hardware, as `inferwatch workers` spells it. `{EACH}`: one run on every kind."
    )

    @property
    def is_empty(self) -> bool:
        return self == Needs()


def parse_needs(table: object) -> dict[str, Any]:
    """The needs that the table states, checked and normalised."""
    if not isinstance(table, Mapping):
        raise InputError(f'needs must be a table, such as {{ gpu = "H100" }}; got {table!r:.80}.')
    with at("needs"):
        return stated_needs(parse_settings(Needs, table, "need"))


def stated_needs(needs: Needs) -> dict[str, Any]:
    return {name: value for name, value in as_json(needs).items() if value}


def in_words(needs: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={as_text(value).removesuffix('.0')}" for name, value in needs.items())
