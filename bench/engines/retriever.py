"""A generative retriever: a language model that answers a query with two codes, which name a URL."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.engines import code_table, hub
from bench.engines.code_table import Table
from bench.engines.device import Placement
from bench.engines.model import Model, load_model
from bench.engines.retriever_folder import SIZES_FILE, Sizes, read_sizes
from bench.spec.common import ModelSettings
from bench.spec.errors import RunError


@dataclass(frozen=True)
class Retriever:
    model: Model
    sizes: Sizes
    table: Table
    logits_fp32: bool = False  # bfloat16 logits above 16 are 0.125 apart, which ties many codes

    def head(self, level: int) -> Tensor:
        """The output rows of one level's codes: [codes, hidden]."""
        start = self.sizes.text_tokens + level * self.sizes.codes
        weight: Tensor = self.model.module.get_output_embeddings().weight
        return weight.detach()[start : start + self.sizes.codes]

    def first_logits(self, hidden: Tensor) -> Tensor:
        """[rows, codes], and minus infinity for a code that leads to no URL."""
        logits = (hidden.to(self._first_head) @ self._first_head.T).float()
        return logits.masked_fill(self._childless, -torch.inf)

    def second_logits(self, hidden: Tensor, codes: Tensor, counts: Sequence[int]) -> Tensor:
        """[len(codes)]. Each state of `hidden` gets the logits of its own `counts` codes, which follow one another.

        One state's output rows are gathered at a time: they stay in the CPU's cache, and the next reuse their memory.
        """
        head, like = self.head(1), self._first_head
        parts = zip(hidden.to(like), codes.to(head.device).split(list(counts)), strict=True)
        return torch.cat([head.index_select(0, own).to(like) @ state for state, own in parts]).float()

    def prompt(self, query: str) -> list[int]:
        return query_prompt(self.model, query, self.sizes.max_query_tokens)

    @cached_property
    def _first_head(self) -> Tensor:
        return self.head(0).float() if self.logits_fp32 else self.head(0)

    @cached_property
    def _childless(self) -> Tensor:
        return torch.from_numpy(np.diff(self.table.starts) == 0).to(self._first_head.device)


def load_retriever(
    settings: ModelSettings,
    placement: Placement,
    *,
    logits_fp32: bool = False,
    scratch: Path | None = None,
    table: Table | None = None,
) -> Retriever:
    """`table` is that of the same folder, if it has been read already."""
    folder = hub.locate(settings.model, settings.revision, also=("*.json", f"{code_table.FOLDER}/*"))
    sizes = read_sizes(folder)
    table = table or Table(folder, sizes.codes, scratch)
    model = load_model(settings, placement)
    if model.rows != sizes.text_tokens + 2 * sizes.codes:
        raise RunError(
            f"{settings.model} has {model.rows} output rows, not {sizes.text_tokens} + 2 x {sizes.codes}. "
            f"State its text_tokens and codes in {SIZES_FILE}."
        )
    return Retriever(model, sizes, table, logits_fp32)


def query_prompt(model: Model, query: str, max_tokens: int) -> list[int]:
    """The query in lower case with single spaces, cut to length, in the frame that the model was fitted to."""

    def encode(text: str) -> list[int]:
        return list(model.tokenizer(text, add_special_tokens=False)["input_ids"])

    text = " ".join(query.lower().split())
    if len(tokens := encode(text)) > max_tokens:
        text = model.tokenizer.decode(tokens[:max_tokens])
    return encode(f"Query: {text}\nURL:")
