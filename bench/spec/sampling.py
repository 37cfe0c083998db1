"""The sampler's settings, shared by the throughput suite and `generate`."""

from dataclasses import dataclass

from bench.spec.settings import Role, setting


def temperature_setting(default: float, help: str) -> float:
    return setting(default, Role.IDENTITY, help, minimum=0.01, maximum=100)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float = temperature_setting(0.8, "The sampling temperature.")
    top_k: int = setting(50, Role.IDENTITY, "Sample among this many likeliest tokens. 0: all.", minimum=0)
    top_p: float = setting(
        0.95,
        Role.IDENTITY,
        "Nucleus sampling, after top_k: keep the fewest tokens that hold this much probability.",
        minimum=0,
        maximum=1,
    )
    repetition_penalty: float = setting(
        1.1, Role.IDENTITY, "Makes recent tokens less likely. 1: off.", minimum=0.01, maximum=100
    )
    repetition_window: int = setting(
        128,
        Role.IDENTITY,
        "How many of the last tokens the repetition penalty applies to, the prompt's included.",
        minimum=0,
    )
    soft_cap: float = setting(0.0, Role.IDENTITY, "Logits become cap × tanh(logit / cap). 0: off.", minimum=0)
