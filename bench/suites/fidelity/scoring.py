"""Has the reference read a deployment's replies, and makes samples and details of that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from bench.engines.servers.generation import Output
from bench.measure.context import Context
from bench.spec.transcripts import Step
from bench.suites.fidelity.following import Followed, follow
from bench.suites.fidelity.reference import Reference
from bench.suites.fidelity.summary import ARM
from bench.suites.fidelity.tally import BFLOAT16_NOISE, gap_noise, margin_of, tally_of
from bench.suites.fidelity.vocabulary import require_same_vocabulary
from bench.suites.prompts import NamedPrompt
from storage.records import Detail, Params, Sample

NO_THINKING = {"enable_thinking": False}
WORST_TOKENS = 3  # that are kept of each reply
BEFORE, AFTER = 32, 12  # tokens that are kept around one


@dataclass(frozen=True)
class Written:
    """All that a deployment has written in a run."""

    replies: list[tuple[NamedPrompt, Params, Output]]
    template_options: Mapping[str, object] | None  # that it was given. None if it got the prompts without a template.
    probe_tokens: int | None  # see require_same_vocabulary
    has_prompt_ids: bool  # the lengths of its prompts are those of the very ids that it read


def score(written: Written, reference: Reference, bench: Context) -> Iterator[Sample | Detail]:
    require_same_vocabulary(reference, [output for *_, output in written.replies], written.probe_tokens)
    followed, excess = list[Followed](), list[int | None]()
    for prompt, _, output in bench.cases(written.replies, "Reference"):
        tokens = _prompt(reference, prompt.text, written.template_options, output.prompt_tokens)
        followed.append(follow(reference, tokens, output))
        excess.append(output.prompt_tokens - len(tokens) if output.prompt_tokens else None)
    bench.progress("Measuring the reference's rounding")
    noise = gap_noise(reference.read_again([each.reading for each in followed]))
    if not reference.is_exact:  # it may repeat itself exactly, and still not be what bfloat16 gives elsewhere
        noise = max(noise, BFLOAT16_NOISE)
    yield Sample("all", "reference", "gap_noise", noise)
    if candidates := max((len(step.top) for each in followed for step in each.own), default=0):
        bench.facts({"kl_candidates": candidates})
        yield Sample("all", "reference", "kl_candidates", candidates)
    for (prompt, point, output), each, more in zip(written.replies, followed, excess, strict=True):
        tally = replace(
            tally_of(each.reading.prompt, each.scored, each.own, noise),
            inferred=each.is_inferred,
            prompt_counted=more is not None,
            prompt_excess=more or 0,
            prompt_is_exact=written.has_prompt_ids,
        )
        yield from (Sample(prompt.id, ARM, name, float(value), point) for name, value in asdict(tally).items())
        yield Detail(prompt.id, ARM, "reply", {"prompt": prompt.text, "output": output.text}, point)
        yield from (Detail(prompt.id, ARM, "worst_token", data, point) for data in _worst_tokens(each.scored))


def _prompt(reference: Reference, text: str, options: Mapping[str, object] | None, length: int | None) -> list[int]:
    """By the reference's own template. A server may turn thinking on or off by itself, which the length then shows."""
    asked = reference.prompt(text, options)
    if options is None or length in (None, len(asked)):
        return asked
    others = (reference.prompt(text, {**options, "enable_thinking": thinks}) for thinks in (False, True))
    return next((each for each in others if len(each) == length), asked)


def _worst_tokens(steps: Sequence[Step]) -> Iterator[dict[str, object]]:
    texts = [step.chosen.text for step in steps]
    for index in sorted(range(len(steps)), key=lambda index: -margin_of(steps[index]))[:WORST_TOKENS]:
        if margin := margin_of(steps[index]):
            yield {
                "step": index,
                "margin": margin,
                "before": "".join(texts[max(0, index - BEFORE) : index]),
                "has_more_before": index > BEFORE,
                "served": texts[index],
                "after": "".join(texts[index + 1 : index + 1 + AFTER]),
                "served_logprob": steps[index].chosen.logprob,
                "reference_top": steps[index].pairs(),
            }
