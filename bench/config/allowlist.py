"""Settings that reach outside a run: folders, files, addresses, keys and a model's own code.

The config and the local command line may name anything. Pages and other API callers may name hub models and uploads,
and otherwise only choose among what the config declares.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bench.config.uploads import is_upload
from bench.spec.common import KEYWORDS, BaseSettings
from bench.spec.environments import Environment
from bench.spec.errors import InputError, RunError
from bench.spec.settings import FILES, as_text, declared
from storage.masking.scrubber import blanked

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def anchored(cls: type, values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The values with every path made absolute, relative to `folder`."""
    result = dict(values)
    for name, setting in declared(cls).items():
        value = values.get(name)
        if setting.reach in ("model", *FILES) and isinstance(value, str) and (value := setting.parse(value)):
            path = os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111 - Path's raises for "~x"
            on_hub = _HUB_NAME.fullmatch(value) and (value in KEYWORDS or not os.path.isdir(path))  # noqa: PTH112
            result[name] = value if setting.reach == "model" and on_hub else path
    return result


def has_undeclared_model(cls: type, values: Mapping[str, Any], config: Iterable[Mapping[str, Any]]) -> bool:
    """Whether checked `values` name a model, or a revision of one, that is neither a default nor in the config."""
    models = [name for name, setting in declared(cls).items() if setting.reach == "model"]
    defaults = {name: setting.default for name, setting in declared(cls).items()}

    def named(settings: Mapping[str, Any]) -> set[tuple[str, str]]:
        return {(settings[name], settings.get("revision", "") if name == "model" else "") for name in models}

    known = set().union(*(named({**defaults, **_texts(each)}) for each in ({}, *config)))
    return any(model not in ("", *KEYWORDS) for model, _ in named(values) - known)


def _texts(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: value.strip() for name, value in settings.items() if isinstance(value, str)}


def require_present(settings: BaseSettings, environment: Environment) -> None:
    """Raises RunError if this machine lacks a folder or an interpreter of the run. Another worker may have it."""
    folders = [
        getattr(settings, name) for name, setting in declared(type(settings)).items() if setting.reach == "model"
    ]
    may_make_them = environment.prepare or environment.build
    paths = [environment.checkout] + ([] if may_make_them else [environment.interpreter, *folders])
    for path in map(Path, paths):
        if path.is_absolute() and not os.path.exists(path):  # noqa: PTH110 - Path's raises in a closed folder
            raise RunError(f"It has no {path}.")


def require_declared(
    cls: type, values: Mapping[str, Any], config: Iterable[Mapping[str, Any]], uploads: Path | None = None
) -> None:
    """Refuse checked `values` that reach further than the settings of the config's benchmarks, and the uploads."""
    reaching = {name: setting for name, setting in declared(cls).items() if setting.reach}
    benchmarks = list(config)
    remedy = "Declare it in a benchmark in the config, or use `inferwatch run` on the service's machine."

    uploaded = {name for name, each in reaching.items() if each.reach in FILES and is_upload(uploads, values[name])}

    def stated(benchmark: Mapping[str, Any], name: str) -> bool:
        setting = declared(cls)[name]
        return bool(setting.parse(benchmark.get(name, setting.default)) == values[name])

    for name, setting in reaching.items():
        value = values[name]
        if not value or name in uploaded or (setting.reach == "model" and _HUB_NAME.fullmatch(value)):
            continue
        # trust_remote_code applies only to the model that is declared with it, and a key only to its server.
        others = (
            (*(key for key in reaching if key not in uploaded), "revision", "server")
            if setting.reach == "trust"
            else ()
        )
        together = [key for key in (name, *others) if key in values]
        if not any(all(stated(each, key) for key in together) for each in benchmarks if each.get(name)):
            hint = "Only hub names are free to choose. " if setting.reach == "model" else ""
            hint = "A file may also be uploaded. " if setting.reach in FILES else hint
            raise InputError(
                f"{name}: {as_text(blanked(name, value))!r} is not what the config declares. {hint}{remedy}", field=name
            )
