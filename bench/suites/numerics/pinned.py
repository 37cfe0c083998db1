"""Holds a run's greedy outputs to those of the pinned run, allowing for what the engine varies by itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.measure.intervals import proportion
from bench.spec.display import number
from bench.spec.events import conclusion
from bench.spec.prompt_text import hashed
from bench.spec.suite import Metric
from bench.spec.transcripts import Transcript
from bench.suites.divergence import UNDETERMINED, first_divergence, largest_drift
from storage.records import Detail, Result

GREEDY, REPEAT = "greedy", "repeat"  # the arms of a prompt's transcript, and of repeats that came out otherwise
NOISE_FACTOR = 2  # two candidates can each move by the noise
MAX_NOISE = 0.5  # nats: more than that is no rounding
CHANGED, USUAL = "changed", "within the engine's own variation"

METRICS = (
    Metric(
        "baseline_agreement",
        "Outputs as pinned",
        "share",
        "higher",
        "invariant",
        "The share of prompts whose greedy output matches the pinned run's, or diverges only within the engine's own "
        "variation. The first run is pinned, and has no value; accepting an alert pins its run.",
        headline=True,
        pinned=True,
    ),
    Metric(
        "baseline_drift",
        "Drift from the pinned run",
        "nats",
        "lower",
        "drift",
        "The largest change in a top log-probability from the pinned run's, for as long as the outputs agree.",
        floor=0.5,  # other kernels in bfloat16 move them by less
        pinned=True,
    ),
)


def transcript_detail(case: str, transcript: Transcript, noise: float | None) -> Detail:
    """`noise` is the largest drift between its repeats."""
    return Detail(case, GREEDY, "transcript", transcript.to_data() | {"noise": noise})


def against_baseline(details: Sequence[Detail], baseline: Sequence[Detail]) -> Iterator[Result | Detail]:
    now, pinned = _outputs(details), _outputs(baseline)
    # The pinned run's alone: an engine that has become erratic must not excuse itself.
    noise = min(MAX_NOISE, max((own[0].data.get("noise") or 0.0 for own in pinned.values()), default=0.0))
    same: dict[str, float] = {}
    moved: list[float] = []
    for case in (case for case in now if case in pinned):
        old, new = _transcript(pinned[case][0]), _transcript(now[case][0])
        if old and new and (drift := largest_drift(old, new)) is not None:
            moved.append(drift)
        if {hashed(each.data["output"]) for each in now[case]} & {hashed(each.data["output"]) for each in pinned[case]}:
            same[case] = 1.0
            continue
        found = first_divergence(old, new) if old and new else None
        if found and found.margin is not None:
            verdict = USUAL if noise and found.margin <= NOISE_FACTOR * noise else CHANGED
        else:
            verdict = UNDETERMINED if len(pinned[case]) > 1 else CHANGED
        if verdict != UNDETERMINED:
            same[case] = float(verdict == USUAL)
        data = found.to_data(("pinned", "now"), verdict) if found else {"verdict": verdict}
        outputs = {"pinned_output": pinned[case][0].data["output"], "output": now[case][0].data["output"]}
        if not (old and new):  # one of the runs keeps no text
            outputs = {name: hashed(text) for name, text in outputs.items()}
        yield Detail(case, GREEDY, "pinned_divergence", data | outputs)
    yield proportion(list(same.values())).result("baseline_agreement", {}, same)
    yield Result("baseline_drift", max(moved, default=None), n=len(moved))
    if pinned:
        changed, unknown = list(same.values()).count(0), len(now.keys() & pinned.keys()) - len(same)
        text = f"{changed} of {len(same)} outputs have changed from the pinned run's."
        text += f" {unknown} more differ, but the engine does not repeat itself on them." if unknown else ""
        text += f" Between its repeats the engine varied by {number(noise)} nats." if noise else ""
        yield conclusion(text, changed=changed)


def _outputs(details: Sequence[Detail]) -> dict[str, list[Detail]]:
    """Each case's outputs, with its transcript first."""
    found = defaultdict(list)
    for detail in details:
        if detail.kind == "transcript" and detail.arm in (GREEDY, REPEAT):
            found[detail.case_id].append(detail)
    return dict(found)


def _transcript(detail: Detail) -> Transcript | None:
    return Transcript.from_data(detail.data) if isinstance(detail.data["tokens"], list) else None
