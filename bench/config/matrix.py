"""Expands the `matrix` of a benchmark or a server into its named combinations."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from bench.config.toml_tables import NAME
from bench.config.validation import wrong_value
from bench.spec.errors import InputError
from bench.spec.settings import as_text

MAX_CELLS = 200


def cells_of(name: str, matrix: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each cell's values, by its name. An empty matrix has one cell, of that very name."""
    for axis, values in matrix.items():
        if not isinstance(values, list) or not values:
            raise wrong_value(axis, "a list of one value or more", values)
    if math.prod(map(len, matrix.values())) > MAX_CELLS:
        raise InputError(f"a matrix has at most {MAX_CELLS} cells. Split it.")
    axes = [list(zip(_words(axis, values), values, strict=True)) for axis, values in matrix.items()]
    cells = {}
    for cell in product(*axes):
        cell_name = ".".join([name, *(word for word, _ in cell)])
        if not NAME.fullmatch(cell_name):
            raise InputError(f"the cell's name {cell_name} is over 100 characters. Use a shorter name or fewer axes.")
        if cell_name in cells:
            raise InputError(f"two cells would have the name {cell_name}. Split the matrix.")
        cells[cell_name] = dict(zip(matrix, (value for _, value in cell), strict=True))
    return cells


def _words(axis: str, values: Sequence[Any]) -> list[str]:
    """What each value adds to a cell's name: of a model or a path the last part, if that tells them apart."""
    texts = [as_text(value) or "default" if isinstance(value, str) else f"{axis}-{as_text(value)}" for value in values]
    for parts in ([text.rstrip("/").rpartition("/")[2] for text in texts], texts):
        words = [re.sub(r"[^\w.-]+", "-", part).strip("-") for part in parts]
        if len(set(words)) == len(words):
            return words
    raise InputError(f"{axis} has two values that give one name. List each value once.")
