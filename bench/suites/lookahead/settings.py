"""The settings and the arms that both forms of the suite share."""

from dataclasses import dataclass, field

from bench.spec.common import seed_setting
from bench.spec.sampling import temperature_setting
from bench.spec.settings import Role
from bench.suites.problems.settings import ProblemSettings
from storage.records import Params

MAX_VOTES = 256


@dataclass(frozen=True)
class Arm:
    method: str
    point: Params = field(default_factory=dict)

    @property
    def params(self) -> Params:
        return {"method": self.method, **self.point}

    @property
    def label(self) -> str:
        shape = f"{self.point.get('branches')}x{self.point.get('depth')}"
        if self.method == "vote":
            return f"a vote of {self.point['votes']}" if "votes" in self.point else f"a vote at the cost of {shape}"
        return {"sample": "sampling", "lookahead": f"look-ahead {shape}"}.get(self.method, self.method)


GREEDY = Arm("greedy")


@dataclass(frozen=True, kw_only=True)
class Contest(ProblemSettings):
    temperature: float = temperature_setting(0.7, "The sampling temperature of every method but greedy.")
    seed: int = seed_setting(Role.IDENTITY, "Picks the problems, and seeds the sampling.")

    def arms(self) -> list[Arm]:
        """Greedy first."""
        raise NotImplementedError
