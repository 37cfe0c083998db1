from bench.spec.engines import Ability
from bench.spec.suite import Metric, Suite
from bench.suites.speculative.served.spec import SUITE as ON_SERVERS
from bench.suites.speculative.settings import Settings
from bench.suites.speculative.summary import PLAIN, SPECULATIVE, summarise


def _context(name: str, label: str, unit: str, definition: str) -> Metric:
    return Metric(name, label, unit, None, None, definition)


SUITE = Suite(
    name="speculative",
    question="Does speculative decoding make the model faster, and does it change the output?",
    version=2,
    settings=Settings,
    common=("model", "draft", "dtype", "n_draft", "cases", "output_tokens"),
    needs=(Ability.LOGITS, Ability.CACHE),
    breakdowns=("category", "position"),
    part_columns=(
        "speedup",
        "predicted_speedup",
        "acceptance_rate",
        "tokens_per_round",
        "drafting_time",
        "verifying_time",
    ),
    part_intervals=("speedup",),
    short_texts=(PLAIN, SPECULATIVE),
    metrics=(
        Metric(
            "speedup",
            "Speedup",
            "x",
            "higher",
            "timing",
            "Tokens/s with speculative decoding, divided by tokens/s without, prefill included. Geometric mean of "
            "interleaved pairs. Under 1, it is slower.",
            headline=True,
        ),
        Metric(
            "acceptance_rate",
            "Acceptance",
            "share",
            "higher",
            "rate",
            "The share of drafted tokens that are accepted. Drafts dropped for n_min do not count.",
            headline=True,
            is_quality=False,
        ),
        Metric(
            "tokens_per_round",
            "Tokens per round",
            "tokens",
            "higher",
            "rate",
            "Tokens gained per forward pass of the target after prefill, with or without a draft.",
            headline=True,
            is_quality=False,
        ),
        Metric(
            "identical_rate",
            "Identical outputs",
            "share",
            "higher",
            "invariant",
            "The share of prompts whose greedy output is the same with and without speculative decoding. In bfloat16 "
            "or float16 it often starts under 1, so it alerts when it falls.",
            headline=True,
            may_start_short=True,
            is_quality=False,
        ),
        _context(
            "drafting_time",
            "Drafting",
            "share",
            "The share of the time spent drafting, the draft model's prefill included.",
        ),
        _context(
            "verifying_time",
            "Verifying",
            "share",
            "The share of the time spent in the target's forward passes after prefill.",
        ),
        _context(
            "other_time",
            "The rest",
            "share",
            "The share of the time spent on the target's prefill, picking tokens and rolling back the KV cache.",
        ),
        Metric(
            "position_acceptance",
            "Acceptance by position",
            "share",
            None,
            None,
            "Of the drafts that reach that position, those that are accepted at least that far.",
            along="position",
        ),
        _context(
            "token_acceptance",
            "Acceptance of a checked token",
            "share",
            "α: accepted tokens divided by checked ones. Tokens after a rejection are not checked.",
        ),
        _context("draft_cost", "Cost of a draft", "steps", "The time to draft one round, in plain decoding steps."),
        _context("verify_cost", "Cost of verifying", "steps", "The time to verify one round, in plain decoding steps."),
        _context(
            "predicted_speedup",
            "Predicted speedup",
            "x",
            "The speedup that the formula of Leviathan and others (2023) predicts from α, the draft lengths, "
            "draft_cost and verify_cost.",
        ),
        _context(
            "ideal_speedup",
            "If verifying cost one step",
            "x",
            "The predicted speedup if verifying cost one plain decoding step. A wide gap to predicted_speedup is the "
            "engine's overhead.",
        ),
        Metric(
            "replay_drift",
            "Drift from the replay",
            "nats",
            "lower",
            None,  # its check alerts
            "The largest change in a top log-probability when the same forward passes are repeated without rolling "
            "back the KV cache. More than rounding points to a cache bug.",
        ),
    ),
    run="bench.suites.speculative.run:run",
    summarise=summarise,
    samples=(
        *("tokens_per_s", "seconds", "rounds", "round_tokens", "drafted", "accepted"),
        *("identical", "margin", "replay_drift"),
    ),
    details=("transcript", "divergence", "replay_mismatch"),
    served=ON_SERVERS,
)
