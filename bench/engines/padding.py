"""Rows of different lengths in one batch, padded on the left."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Padding:
    widths: Tensor  # [rows]

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]], token: int, device: torch.device) -> tuple["Padding", list[list[int]]]:
        """Also gives the padded rows."""
        widths = [max(map(len, rows)) - len(row) for row in rows]
        padded = [[token] * width + list(row) for width, row in zip(widths, rows, strict=True)]
        return cls(torch.tensor(widths, device=device)), padded

    def arguments(self, read: int, new: int) -> dict[str, Tensor]:
        """For a call with `new` tokens a row, after `read` of them."""
        positions = torch.arange(read + new, device=self.widths.device) - self.widths[:, None]
        return {"attention_mask": (positions >= 0).long(), "position_ids": positions[:, read:].clamp(min=0)}
