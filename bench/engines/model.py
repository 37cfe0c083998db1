"""A causal language model and its tokenizer, loaded with stock transformers."""

import importlib.util
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.engines import compat, hub, recurrence, tuning
from bench.engines.device import Placement
from bench.engines.invariant import Invariance
from bench.engines.reader import Reader
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError
from bench.spec.series import digest


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    module: Any
    tokenizer: Any
    invariance: Invariance | None = None
    tuned_drift: float | None = None  # from the stock model's log-probabilities, in the trial of a tuned one
    drops_state: bool = False  # its recurrent one, in a call of several tokens on a filled cache

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that it reads at once, if it has a limit."""
        limit = getattr(self.module.config.get_text_config(), "max_position_embeddings", None)
        return limit if isinstance(limit, int) and limit > 0 else None

    @cached_property
    def rows(self) -> int:
        """The width of the logits, which is often padded past the tokenizer's vocabulary."""
        return int(self.module.config.get_text_config().vocab_size)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        configured = self.module.generation_config.eos_token_id
        listed = configured if isinstance(configured, list) else [configured]
        return frozenset(token for token in [*listed, self.tokenizer.eos_token_id] if token is not None)

    @cached_property
    def special_tokens(self) -> frozenset[int]:
        added = {token for token, entry in self.tokenizer.added_tokens_decoder.items() if entry.special}
        return frozenset(added | set(self.tokenizer.all_special_ids))

    @cached_property
    def ordinary_tokens(self) -> list[int]:
        known = set(self.tokenizer.get_vocab().values()) - self.special_tokens - self.end_tokens
        return sorted(token for token in known if token < self.rows)

    @property
    def is_chat(self) -> bool:
        return bool(self.tokenizer.chat_template)

    def prompt(self, text: str) -> list[int]:
        """The text as a user's turn, or as it is for a model without a chat template."""
        if self.is_chat:
            turn = [{"role": "user", "content": text}]
            text = self.tokenizer.apply_chat_template(
                turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        tokens: list[int] = self.tokenizer(text, add_special_tokens=not self.is_chat)["input_ids"]
        if not tokens:
            raise RunError("The prompt is empty. Give some text.")
        return tokens

    def text(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def piece(self, *tokens: int) -> str:
        """Their text inside a sentence. Alone, some tokenizers would drop a leading space."""
        anchor = self._anchor
        return str(self.tokenizer.decode([*anchor, *tokens])).removeprefix(self.tokenizer.decode(anchor))

    @cached_property
    def _anchor(self) -> list[int]:
        return list(self.tokenizer("a", add_special_tokens=False)["input_ids"])

    def reader(self, *, rewindable: bool = False) -> Reader:
        if rewindable and compat.has_recurrent_state(self.module):
            raise RunError(
                f"{self.name} has recurrent layers, whose state cannot be rolled back after a rejected draft. "
                "Use a model whose layers are all attention."
            )
        return Reader(self.module, compat.rewindable_cache() if rewindable else None, stepwise=self.drops_state)

    def require_room(self, prompt_tokens: int, output_tokens: int) -> None:
        if self.context is not None and prompt_tokens + output_tokens > self.context:
            raise RunError(
                f"{self.name} reads at most {self.context} tokens, and a prompt of {prompt_tokens} with "
                f"{output_tokens} more does not fit. Shorten the prompt or lower output_tokens."
            )

    def facts(self) -> dict[str, object]:
        template = digest(self.tokenizer.chat_template) if self.is_chat else None
        return weight_facts(self.folder, self.module) | {"chat_template": template}


def weight_facts(folder: Path, module: Any) -> dict[str, object]:
    return {
        "revision": hub.commit_of(folder),
        "weights": hub.weights_fingerprint(folder),
        "class": type(module).__name__,
        "parameters": module.num_parameters(),
        "attention": getattr(module.config, "_attn_implementation", None),
    }


def load_tokenizer(settings: ModelSettings) -> Any:
    if not settings.tokenizer:
        hub.locate(settings.model, settings.revision)  # which explains a wrong name better
    return _tokenizer(settings)


def _tokenizer(settings: ModelSettings) -> Any:
    transformers.logging.disable_progress_bar()
    revision = None if settings.tokenizer else settings.revision or None
    with hub.explained(name := settings.tokenizer or settings.model):
        return transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=settings.trust_remote_code
        )


def load_model(settings: ModelSettings, placement: Placement) -> Model:
    name = settings.model
    if settings.tuned:
        tuning.require_path(name, placement, invariant=settings.invariant)
    folder, tokenizer = hub.locate(name, settings.revision), _tokenizer(settings)
    model = Model(name, folder, load_module(transformers.AutoModelForCausalLM, settings, placement), tokenizer)
    _check(model, placement)
    model = replace(model, drops_state=recurrence.drops_state(model.module, model.ordinary_tokens))
    if settings.tuned:
        model = replace(model, tuned_drift=tuning.tune_decoder(name, model.module, model.ordinary_tokens))
    return _made_invariant(model, placement) if settings.invariant else model


def _quantise(name: str, module: Any) -> None:
    """The output layer stays as it is, as in most quantised checkpoints."""
    head = module.get_output_embeddings()
    layers = [key for key, each in module.named_modules() if type(each) is torch.nn.Linear and each is not head]
    if not layers:
        raise RunError(f"{name} has no linear layers that torch can quantise. Use another dtype.")
    quantization = torch.ao.quantization
    with warnings.catch_warnings(action="ignore"):  # that it will move to another package
        quantization.quantize_dynamic(
            module, dict.fromkeys(layers, quantization.per_channel_dynamic_qconfig), inplace=True
        )


def _made_invariant(model: Model, placement: Placement) -> Model:
    """Tried before it is trusted: a model may have kernels of its own, such as a mixture's experts."""
    refusal = f"{model.name} cannot be made invariant in {placement.dtype} on this device"
    if compat.has_recurrent_state(model.module):
        raise RunError(f"{refusal}: it has recurrent layers. Leave invariant out.")
    model = replace(model, invariance=Invariance(model.module))
    tokens = random.Random(0).choices(model.ordinary_tokens, k=sum(tuning.TRIAL_CALLS))
    whole = model.reader().read_each(tokens)  # first, so that whatever is settled at first use is not in a trace
    padded = model.reader().read_rows([tokens[:7], tokens[:4]])
    if not (torch.equal(tuning.in_calls(model.reader(), tokens), whole) and torch.equal(padded, whole[[6, 3]])):
        raise RunError(f"{refusal}: some of its layers still depend on the size of a call. Leave invariant out.")
    return model


def load_module(auto_class: Any, settings: ModelSettings, placement: Placement) -> Any:
    name = settings.model
    options: dict[str, Any] = {"revision": settings.revision or None, "trust_remote_code": settings.trust_remote_code}
    options |= {} if settings.attention == "auto" else {"attn_implementation": settings.attention}
    if placement.gpus > 1:
        if not importlib.util.find_spec("accelerate"):
            raise RunError("Splitting a model over several GPUs needs accelerate: pip install accelerate")
        options["device_map"] = "auto"
    with hub.explained(name):
        dtype = getattr(torch, placement.dtype.replace("int8", "float32"))
        module, report = auto_class.from_pretrained(name, dtype=dtype, output_loading_info=True, **options)
        # transformers fills in missing weights at random, and we would then measure noise. No suite uses a pooler.
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            kind = "embedding" if auto_class is transformers.AutoModel else "causal language"
            raise RunError(f"{name} has no weights for {missing[0]}. Name a complete {kind} model.")
        if {"cpu", "disk"} & set(getattr(module, "hf_device_map", {}).values()):
            raise RunError(f"{name} does not fit on {placement.gpus} GPUs. Raise gpus, or use a narrower dtype.")
        module = (module if placement.gpus > 1 else module.to(placement.device)).eval()
    if placement.dtype == "int8":
        _quantise(name, module)
    return module


def _check(model: Model, placement: Placement) -> None:
    if compat.cache_argument(model.module) is None:
        raise RunError(f"{model.name} keeps no cache between steps, which every suite needs. Use another model.")
    if len(model.ordinary_tokens) < 2:
        raise RunError(f"{model.name} has no tokenizer files. Add them, or name one with the tokenizer setting.")
    if model.tokenizer.vocab_size > model.rows:
        raise RunError(
            f"The tokenizer has {model.tokenizer.vocab_size} tokens and {model.name} only {model.rows}. "
            "Use the model's own tokenizer."
        )
    # Greedy decoding of NaN yields token 0 for ever: fast, repeatable and meaningless.
    if model.reader().read(model.ordinary_tokens[-2:]).isnan().any():
        raise RunError(f"{model.name} gives NaN logits in {placement.dtype}. Try dtype=float32.")
