"""A reference that the run loads itself: a hub model or a folder."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from bench.engines.device import Placement, place
from bench.engines.model import load_model
from bench.measure.context import Context
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError
from bench.spec.transcripts import Step, Token
from bench.suites.fidelity.reference import Reading, Reference
from bench.suites.fidelity.settings import OnAServer
from bench.suites.scorer import Scorer, open_scorer

CANDIDATES = 40
ROUNDING_STEPS = 400  # that are read again, in a precision which many CPUs only emulate


class LocalReference(Reference):
    def __init__(self, settings: ModelSettings, placement: Placement, dtype: str, bench: Context) -> None:
        self._settings, self._placement = settings, placement
        self._scorer = open_scorer(settings, placement, bench, dtype)
        self.name, self.size, self.is_exact = settings.model, self._scorer.model.rows, dtype == "float32"

    def prompt(self, text: str, template_options: Mapping[str, object] | None) -> list[int]:
        model = self._scorer.model
        if template_options is None or not model.is_chat:
            return list(model.tokenizer(text)["input_ids"])
        turn, options = [{"role": "user", "content": text}], {"tokenize": False, "add_generation_prompt": True}
        return self.encode(model.tokenizer.apply_chat_template(turn, **{**template_options, **options}))

    def encode(self, text: str) -> list[int]:
        return list(self._scorer.model.tokenizer(text, add_special_tokens=False)["input_ids"])

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._scorer.model.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def is_end(self, token: Token) -> bool:
        return token.id in self._scorer.model.end_tokens

    def read(self, prompt: Sequence[int], tokens: Sequence[int]) -> Reading:
        if max(tokens, default=0) >= self._scorer.model.rows:
            raise RunError(f"{self.name} has no logits for some of its tokenizer's tokens, so it cannot score them.")
        self._scorer.model.require_room(len(prompt), len(tokens))
        pairs = zip(self._scorer.logits(prompt, tokens), [*tokens, None], strict=True)
        return Reading(list(prompt), list(tokens), [self._scorer.step(*pair, CANDIDATES) for pair in pairs])

    def read_again(self, readings: Sequence[Reading]) -> Iterator[tuple[Step, Step]]:
        """In bfloat16, in calls of another size. It is loaded anew, since a cast would also round its RoPE table."""
        if self.is_exact:
            del self._scorer
            gc.collect()
            self._scorer = Scorer(load_model(self._settings, replace(self._placement, dtype="bfloat16")))
        left = ROUNDING_STEPS
        for each in readings:
            tokens = each.tokens[: ROUNDING_STEPS // 4]
            for step, logits in zip(each.steps, self._scorer.logits(each.prompt, tokens, 24), strict=False):
                yield step, self._scorer.step(logits, step.chosen.id, CANDIDATES)
            if (left := left - len(tokens) - 1) <= 0:
                return


def beside_server(settings: OnAServer, bench: Context) -> LocalReference:
    """Its device says nothing about the deployment, and so is not the run's hardware."""
    source = ModelSettings(
        model=settings.reference,
        device="cuda" if settings.reference_gpus else "cpu",
        gpus=max(1, settings.reference_gpus),
        trust_remote_code=settings.trust_remote_code,
    )
    return LocalReference(source, place(source), settings.reference_dtype, bench)
