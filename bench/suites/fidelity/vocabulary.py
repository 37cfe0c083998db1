"""Refuses a reference whose tokens are not the deployment's, since its margins would mean nothing."""

from collections.abc import Sequence
from itertools import islice

from bench.engines.servers.generation import Output
from bench.spec.errors import RunError
from bench.suites.fidelity.reference import Reference

# Tokenizers split the second text very differently. The difference of the two lengths does not depend on a template.
PROBES = (
    "A.",
    "Z 31415926535 def f(x_1):\n        return x_1**2 # Überraschung, größer; 図書館は明日 библиотека \U0001f642 "
    "photosynthesis unquestionably.",
)
COUNT_TOLERANCE = 0.04  # two programs for one tokenizer may differ on rare text
SAMPLE = 40  # distinct tokens


def require_same_vocabulary(reference: Reference, outputs: Sequence[Output], probe_tokens: int | None) -> None:
    """`probe_tokens` is how many more tokens the deployment counts in the second of PROBES than in the first.

    A deployment that gives neither ids nor counts cannot be checked, and passes.
    """
    if evidence := _other_ids(reference, outputs) or _other_count(reference, probe_tokens):
        raise RunError(
            f"The reference {reference.name} has another vocabulary than the deployment: {evidence}. "
            "Name the model that the deployment was made from, or check the deployment's tokenizer."
        )


def _other_ids(reference: Reference, outputs: Sequence[Output]) -> str:
    highest = max((id for output in outputs for id in output.ids or ()), default=0)
    if reference.size is not None and highest >= reference.size:
        return f"it has {reference.size:,} tokens, and the deployment wrote token {highest:,}"
    served = (step.chosen for output in outputs for step in output.steps)
    plain = {each.text: each.id for each in served if each.id is not None and each.text.strip().isalpha()}
    same = [reference.split(text) == [id] for text, id in islice(plain.items(), SAMPLE)]
    is_other = len(same) >= 4 and sum(same) < len(same) / 2
    return (
        f"only {sum(same)} of {len(same)} tokens that the deployment wrote have the same id in it" if is_other else ""
    )


def _other_count(reference: Reference, probe_tokens: int | None) -> str:
    own = len(reference.encode(PROBES[1])) - len(reference.encode(PROBES[0]))
    if probe_tokens is None or probe_tokens <= 0 or abs(probe_tokens - own) <= max(1, COUNT_TOLERANCE * own):
        return ""
    return f"a test text has {own} tokens in it, and {probe_tokens} in the deployment"
