"""What a check is, what it is given, and how it can end."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from bench.runner.gpus import Gpu

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    """Its function takes a Setup and `arguments`, and yields lines of figures. It passes unless it raises."""

    name: str
    function: str  # "module:attribute", so that only the check's own process imports torch
    arguments: dict[str, Any] = field(default_factory=dict)
    needs: tuple[str, ...] = ("models",)  # earlier checks, whose files it uses
    is_alone: bool = False  # it is timed, or needs an idle GPU
    limit_s: float = 150.0


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str = ""
    seconds: float = 0.0
    figures: list[str] = field(default_factory=list)


class Failed(Exception):
    pass


class Skipped(Exception):
    """This machine lacks something that the check needs."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


@dataclass(frozen=True)
class Setup:
    gpus: list[Gpu]  # reserved for all checks; none in a rehearsal on the CPU
    out: Path
    shared: Path  # a temporary folder, with the models
    folder: Path  # the check's own. Its *.log files go into the output.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def model(self, name: str) -> str:
        return str(self.shared / name)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "Setup":
        fields = json.loads(text)
        gpus = [Gpu(**each) for each in fields.pop("gpus")]
        return cls(gpus, **{name: Path(path) for name, path in fields.items()})
