from bench.spec.engines import Ability
from bench.spec.suite import Metric, Suite
from bench.suites.speculative.served.spec import SUITE as ON_SERVERS
from bench.suites.speculative.settings import Settings
from bench.suites.speculative.summary import PLAIN, SPECULATIVE, summarise


def _context(name: str, label: str, unit: str, definition: str) -> Metric:
    return Metric(name, label, unit, None, None, definition)


SUITE = Suite(
    name="speculative",
    question="Does drafting make the model faster, and why does its output change?",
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
            "Tokens/s with the draft over tokens/s without, reading the prompt included. Geometric mean of "
            "interleaved pairs. Under 1, speculation costs time.",
            headline=True,
        ),
        Metric(
            "acceptance_rate",
            "Acceptance",
            "share",
            "higher",
            "rate",
            "Accepted over drafted tokens. Drafts dropped for n_min do not count.",
            headline=True,
            is_quality=False,
        ),
        Metric(
            "tokens_per_round",
            "Tokens per round",
            "tokens",
            "higher",
            "rate",
            "Tokens gained from each call of the target after the prompt, with or without a draft.",
            headline=True,
            is_quality=False,
        ),
        Metric(
            "identical_rate",
            "Identical outputs",
            "share",
            "higher",
            "invariant",
            "Prompts whose greedy speculative output equals the plain one, token for token. Narrow dtypes often "
            "start under 1, so it alerts when it falls.",
            headline=True,
            may_start_short=True,
            is_quality=False,
        ),
        _context(
            "drafting_time", "Drafting", "share", "Of the time. It includes a draft model's reading of the prompt."
        ),
        _context("verifying_time", "Verifying", "share", "Of the time: the target's calls after the prompt."),
        _context(
            "other_time", "The rest", "share", "Of the time: the target's reading of the prompt, picking and roll-back."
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
            "α: accepted tokens over those that were checked, which leaves out the ones after a rejection.",
        ),
        _context("draft_cost", "Cost of a draft", "steps", "A round's drafting time over a plain decoding step's."),
        _context("verify_cost", "Cost of verifying", "steps", "A round's verifying time over a plain decoding step's."),
        _context(
            "predicted_speedup",
            "Predicted speedup",
            "x",
            "From α, the drafts' lengths and those two costs, if every token stood with the same probability.",
        ),
        _context(
            "ideal_speedup", "If verifying cost one step", "x", "The same prediction for an engine where it does."
        ),
        Metric(
            "replay_drift",
            "Drift from the replay",
            "nats",
            "lower",
            None,  # its check alerts
            "The largest difference, at any step, between the top log-probabilities and those of the same calls "
            "made again without roll-back.",
        ),
    ),
    run="bench.suites.speculative.run:run",
    summarise=summarise,
    served=ON_SERVERS,
)
