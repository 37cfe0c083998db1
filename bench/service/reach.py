"""Settings that reach outside a run: folders, files and a model's own code.

The config and the local command line may name anything. Pages and other API callers may name hub models,
and otherwise only choose among what the config declares.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bench.spec.common import STARTER_RETRIEVER
from bench.spec.errors import InputError
from bench.spec.settings import declared

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def anchored(cls: type, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The values with every path made absolute, relative to `folder`."""
    result = dict(values)
    for name, setting in declared(cls).items():
        value = values.get(name)
        if setting.reach in ("model", "prompts") and isinstance(value, str) and (value := setting.parse(value)):
            path = os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111 - Path's raises for "~x"
            on_hub = _HUB_NAME.fullmatch(value) and (value == STARTER_RETRIEVER or not os.path.isdir(path))  # noqa: PTH112
            result[name] = value if setting.reach == "model" and on_hub else path
    return result


def require_declared(cls: type, values: Mapping[str, Any], config: Iterable[Mapping[str, Any]]) -> None:
    """Refuse checked `values` that reach further than the settings of the config's benchmarks."""
    reaching = {name: setting for name, setting in declared(cls).items() if setting.reach}
    benchmarks = list(config)
    remedy = "Declare it in a benchmark in the config, or use `inferwatch run` on the service's machine."
    for name, setting in reaching.items():
        value = values[name]
        if not value or (setting.reach == "model" and _HUB_NAME.fullmatch(value)):
            continue
        if setting.reach == "code":
            # Leave to run one model's code is no leave to run another's, or another revision's.
            sources = {key: declared(cls)[key] for key in (*reaching, "revision")}
            allowed = any(
                all(each.parse(benchmark.get(key, each.default)) == values[key] for key, each in sources.items())
                for benchmark in benchmarks
                if benchmark.get(name)
            )
            if not allowed:
                raise InputError(f"{name} runs a model's own code, and the config does not allow that. {remedy}")
        elif not any(benchmark.get(name) == value for benchmark in benchmarks):
            kind = "no hub name, and no folder" if setting.reach == "model" else "no file"
            raise InputError(f"{name}: {value!r} is {kind} that the config declares. {remedy}")
