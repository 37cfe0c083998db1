"""Keeps a hub model that nobody with access to the config has named from bringing code, or pointing at files."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import NoReturn

from bench.spec.errors import RunError
from bench.spec.events import Event, Fact

# Where these are installed, a model's config can have transformers run a kernel from the hub, or load another folder.
_FETCHERS = ("kernels", "peft")


def confine(emit: Callable[[Event], None]) -> None:
    """For the rest of this process, and before transformers is imported."""
    if hidden := [name for name in _FETCHERS if importlib.util.find_spec(name)]:
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
        emit(Fact("hidden_packages", ", ".join(hidden)))
    # Asking for safetensors is not enough: their index may name a pickle as a shard.
    importlib.import_module("torch").load = _refuse  # type: ignore[attr-defined]


def _refuse(*_arguments: object, **_options: object) -> NoReturn:
    raise RunError(
        "The model's weights are a pickle, which could hold code. Choose one with safetensors; or, if you trust it, "
        "declare it in a benchmark in the config, or use `inferwatch run` on the service's machine."
    )
