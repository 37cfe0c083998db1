"""A generative retriever: a language model that answers a query with two codes, which name a URL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bench.engines import compat, hub
from bench.engines.device import Placement
from bench.engines.model import Model, load_model
from bench.engines.padding import Padding
from bench.engines.retriever_folder import SIZES_FILE, Sizes, Table, read_sizes, read_table
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError


@dataclass(frozen=True)
class Retriever:
    model: Model
    sizes: Sizes
    table: Table

    def head(self, level: int) -> Tensor:
        """The output rows of one level's codes: [codes, hidden]."""
        start = self.sizes.text_tokens + level * self.sizes.codes
        weight: Tensor = self.model.module.get_output_embeddings().weight
        return weight.detach()[start : start + self.sizes.codes]

    def prompt(self, query: str) -> list[int]:
        return query_prompt(self.model, query, self.sizes.max_query_tokens)


def load_retriever(settings: ModelSettings, placement: Placement) -> Retriever:
    folder = hub.locate(settings.model, settings.revision, whole=True)
    sizes = read_sizes(folder)
    table = read_table(folder, sizes.codes)
    model = load_model(replace(settings, model=str(folder), revision=""), placement)
    if model.rows != sizes.text_tokens + 2 * sizes.codes:
        raise RunError(
            f"{settings.model} has {model.rows} output rows, not {sizes.text_tokens} + 2 x {sizes.codes}. "
            f"State its text_tokens and codes in {SIZES_FILE}."
        )
    return Retriever(model, sizes, table)


def query_prompt(model: Model, query: str, max_tokens: int) -> list[int]:
    """The query in lower case with single spaces, cut to length, in the frame that the model was fitted to."""

    def encode(text: str) -> list[int]:
        return list(model.tokenizer(text, add_special_tokens=False)["input_ids"])

    text = " ".join(query.lower().split())
    if len(tokens := encode(text)) > max_tokens:
        text = model.tokenizer.decode(tokens[:max_tokens])
    return encode(f"Query: {text}\nURL:")


class PaddedBatch:
    """Prompts of any lengths, read together with padding on the left. `hidden` is [rows, hidden]."""

    hidden: Tensor

    def __init__(self, model: Model, prompts: Sequence[Sequence[int]], pad_token: int) -> None:
        self._body = model.module.base_model
        self._cache: Any = None
        self._length = 0
        self._padding, rows = Padding.of(prompts, pad_token, model.device)
        self._read(torch.tensor(rows, device=model.device))

    def branch(self, tokens: Tensor) -> None:
        """Continue each row with each of its tokens [rows, width]. A row's branches stay adjacent."""
        parents = torch.arange(len(tokens), device=tokens.device).repeat_interleave(tokens.shape[1])
        self._cache.reorder_cache(parents)
        self._padding = self._padding.select(parents)
        self._read(tokens.reshape(-1, 1))

    @torch.no_grad()
    def _read(self, ids: Tensor) -> None:
        padding = self._padding.arguments(self._length, ids.shape[1])
        output, self._cache = compat.forward(self._body, self._cache, input_ids=ids, **padding)
        self._length += ids.shape[1]
        self.hidden = output.last_hidden_state[:, -1]
