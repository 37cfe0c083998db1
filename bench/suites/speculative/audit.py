"""Holds a speculative output to a replay of its calls, which has their rounding but none of their roll-backs.

A fault in the model's own code for calls of several tokens is in the replay too. The numerics suite shows that one.
"""

from collections.abc import Sequence
from typing import Any

from bench.decoding.speculative import Round, replay
from bench.engines.model import Model
from bench.spec.transcripts import Transcript
from bench.suites.divergence import EXPLAINED, UNEXPLAINED, drifts, first_divergence, largest_drift
from bench.suites.recorder import Recorder

TOLERANCE = 1e-4  # nats. Kernels that repeat themselves give exactly 0.
NOISE_FACTOR = 4  # for those that do not: times the difference between two replays


def audit(
    model: Model, prompt: Sequence[int], rounds: Sequence[Round], output: Transcript, plain: Transcript | None
) -> tuple[dict[str, float], dict[str, dict[str, Any]]]:
    """Samples by their metric, and details by their kind. `plain` is the greedy output that it should equal."""
    again = _replayed(model, prompt, rounds, output.prompt)
    gaps, tolerance = _gaps(output, again), TOLERANCE
    if max(gaps) > tolerance:
        tolerance = max(tolerance, NOISE_FACTOR * max(_gaps(again, _replayed(model, prompt, rounds, output.prompt))))
    measured: dict[str, float] = {"replay_drift": max(gaps), "strayed": max(gaps) > tolerance}
    details: dict[str, dict[str, Any]] = {}
    if (step := next((index for index, gap in enumerate(gaps) if gap > tolerance), None)) is not None:
        tops = {"speculative_top": output.steps[step].pairs(), "replay_top": again.steps[step].pairs()}
        details["replay_mismatch"] = {"step": step, "before": output.text(step), "drift": gaps[step], **tops}
    if plain:
        found = first_divergence(plain, output)
        measured |= {"identical": found is None, "plain_drift": largest_drift(plain, output) or 0.0}
        if found:
            replayed = again.steps[found.step]
            lead = (replayed.top[0].logprob or 0.0) - (replayed.logprob_of(found.second.chosen) or -1e9)
            # A kernel that does not repeat itself may also settle a near tie otherwise in the replay.
            is_explained = replayed.top[0].is_same(found.second.chosen) or (tolerance > TOLERANCE and lead <= tolerance)
            measured |= {"unexplained": not is_explained, "margin": found.margin or 0.0}
            data = found.to_data(("plain", "speculative"), EXPLAINED if is_explained else UNEXPLAINED)
            details["divergence"] = data | {"replay_top": replayed.pairs()}
    return measured, details


def _replayed(model: Model, prompt: Sequence[int], rounds: Sequence[Round], text: str) -> Transcript:
    recorder, tokens = Recorder(), (token for each in rounds for token in each.tokens)
    for logits, token in zip(replay(model.reader(rewindable=True), prompt, rounds), tokens, strict=True):
        recorder.add(logits, token)
    return recorder.transcript(model, text)


def _gaps(first: Transcript, second: Transcript) -> list[float]:
    pairs = zip(first.steps, second.steps, strict=True)
    return [max(drifts(one, other) + drifts(other, one), default=0.0) for one, other in pairs]
