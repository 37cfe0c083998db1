"""The checks, in their order. Paths that have passed on a GPU before come last, where a deadline cuts first."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from .check import Check

ALONE_SECONDS = 100.0  # so that a hang leaves most of the time to the others


def _check(name: str, function: str, /, **arguments: Any) -> Check:
    return Check(name, f"{__package__}.{function}", arguments)


def _alone(check: Check) -> Check:
    return replace(check, is_alone=True, limit_s=ALONE_SECONDS)


def _run(name: str, settings: Mapping[str, Any], exact: Mapping[str, float] | None = None) -> Check:
    """A run of the suite that `name` starts with. `exact` has the results that hold whatever the weights."""
    suite, settings = name.partition("-")[0], {"model": "{full}", **settings}
    check = _check(name, "suites:run_suite", suite=suite, settings=settings, exact=exact or {})
    return replace(check, needs=("models", "retriever")) if settings["model"] == "{retriever}" else check


def _tuned(check: Check) -> Check:
    arguments = check.arguments | {"settings": check.arguments["settings"] | {"tuned": True}}
    return replace(check, name=f"{check.name}-tuned", arguments=arguments)


_FLOAT32 = {"dtype": "float32"}
_DRAFTING = {"p_min": 0, "n_draft": 4, "cases": 2, "output_tokens": 16}
_PROBING = {"cases": 2, "output_tokens": 12}
_SCORING = {"cases": 8, "output_tokens": 24}
_SEARCHING = {"model": "{retriever}"}
_EMBEDDING = {"model": "{embedder}", "corpus": "corpus.jsonl", "queries": "queries.jsonl", "reference_device": "cpu"}
# Long enough for the GPU's energy counter, unless a stock step takes under 5 ms.
_METERED = {"model": "{full}", "prompt_tokens": 128, "concurrency": 1, "output_tokens": 64, "method": "greedy"}

_THROUGHPUT = _run("throughput", {"prompt_tokens": 32, "concurrency": [1, 32], "output_tokens": 8})
_SPECULATIVE = _run("speculative", _DRAFTING | {"draft": "{shallow}"})
_SELF_DRAFTED = _run(
    "speculative-float32", _DRAFTING | _FLOAT32 | {"draft": "{full}"}, {"identical_rate": 1, "acceptance_rate": 1}
)
_ACCURACY = _run("accuracy", {"cases": 32, "output_tokens": 12})
_LOOKAHEAD = _run("lookahead", {"cases": 4, "concurrency": 4, "output_tokens": 8})
_RETRIEVAL = _run("retrieval", _SEARCHING | {"reference_device": "cpu", "logits_fp32": True, "min_agreement": 0})
_EXACT_RETRIEVAL = _run("retrieval-float32", _SEARCHING | _FLOAT32, {"top1_agreement": 1})
_NUMERICS = _run("numerics", _PROBING)
_EXACT_NUMERICS = _run("numerics-float32", _PROBING | _FLOAT32, {"flip_rate": 0})
_FIDELITY = _run("fidelity", _SCORING, {"prompt_agreement": 1})
_EXACT_FIDELITY = _run("fidelity-float32", _SCORING | _FLOAT32, {"top1_agreement": 1})
_POWER = _alone(_check("power", "suites:run_metered", settings=_METERED))

PLAN = (
    # Its imports are the first, from a cold disk.
    replace(_alone(_check("models", "models:write_models")), needs=(), limit_s=200),
    _alone(_check("speed", "speed:against_generate")),
    _alone(_check("profile-tuned", "profile:profile_steps", tuned=True)),
    _alone(_check("profile-stock", "profile:profile_steps", tuned=False)),
    _check("retriever", "models:build_retriever", name="retriever", on_cpu=True),
    replace(_check("graphs", "graphs:replay_against_stock"), needs=()),
    _run("numerics-invariant", _PROBING | {"invariant": True, "cases": 1}, {"max_logprob_drift": 0}),
    _run("speculative-invariant", _DRAFTING | {"draft": "ngram", "invariant": True}, {"identical_rate": 1}),
    *map(_tuned, (_LOOKAHEAD, _ACCURACY, _THROUGHPUT, _SPECULATIVE, _SELF_DRAFTED)),
    *map(_tuned, (_NUMERICS, _EXACT_NUMERICS, _FIDELITY, _EXACT_FIDELITY, _RETRIEVAL, _EXACT_RETRIEVAL)),
    _LOOKAHEAD,
    _ACCURACY,
    _FIDELITY,
    _EXACT_FIDELITY,
    _check("fidelity-beside-server", "servers:score_a_server"),
    _run("speculative-sampled", _DRAFTING | {"draft": "{shallow}", "method": "sample"}),
    _NUMERICS,
    _RETRIEVAL,
    _run("retrieval-dense", _EMBEDDING | _FLOAT32),
    _check("retriever-built-on-device", "models:build_retriever", name="second-retriever", on_cpu=False),
    _run("numerics-two-gpus", _PROBING | _FLOAT32 | {"gpus": 2}, {"flip_rate": 0}),
    _POWER,
    _tuned(_POWER),
    replace(_alone(_check("launched-server", "servers:launch_a_server")), needs=()),
    _alone(_check("worker-lease", "workers:take_a_lease")),
    _alone(_check("worker-joined", "workers:join_a_service")),
    _THROUGHPUT,
    _SPECULATIVE,
    _SELF_DRAFTED,
    _EXACT_NUMERICS,
    _EXACT_RETRIEVAL,
)


def chosen(names: Collection[str]) -> list[Check]:
    """The checks that have one of the names as theirs or as a word of it, and all that those need."""
    named = [check for check in PLAN if not names or {check.name, *check.name.split("-")} & set(names)]
    wanted = {name for check in named for name in (check.name, *check.needs)}
    return [check for check in PLAN if check.name in wanted]
