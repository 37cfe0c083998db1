"""Resolves the words that name a variant, and says how two variants can take turns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.config.load import Config
from bench.experiments.compare.paired import Preparing
from bench.runner.spec import Resources, RunSpec
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand, resources_of, with_settings
from bench.spec.errors import InputError, unknown
from bench.spec.prompt_text import without_prompts
from storage.masking.masker import Masker


def shown(word: str, masker: Masker) -> str:
    """Without prompt text or secrets."""
    name, equals, value = word.partition("=")
    if not equals or "://" in name:
        return masker.name(word)
    return f"{name}={masker.settings({name: without_prompts(name.strip(), value)})[name]}"


def preparing(first: Resources, second: Resources) -> Preparing:
    """Two environments that are prepared in one place must each be prepared again after the other."""
    one, other = first.environment, second.environment
    same_server = first.server and second.server and first.server.name == second.server.name and first.server.url
    shared = one.shares_place_with(other, in_process=not first.server) or bool(same_server and one != other)
    if shared and bool(one.prepare) != bool(other.prepare):
        raise InputError(
            f"preparing {(one if one.prepare else other).name} would replace what the other variant measures, "
            "which has no prepare to undo that. Give it one, or give them a python and a checkout each."
        )
    return "at each switch" if shared else "once" if one == other else "once each"


def can_share_start(first: RunSpec, second: RunSpec) -> bool:
    """Whether both launch one server, and the same. One that loads models on demand would keep the other's model."""
    one, other = (
        (each.resources.servers, each.resources.environment, each.commit, getattr(each.settings, "model", ""))
        for each in (first, second)
    )
    return one == other and sum(bool(server.launch) for server in first.resources.servers) == 1


def settings_in(words: Sequence[str], config: Config) -> dict[str, Any]:
    """Each word is a setting, an address, or the name of an environment, a server or another benchmark."""
    given: dict[str, Any] = {}
    for word in words:
        if word.startswith(("http://", "https://")):
            name, value = "url", word
        elif "=" in word:
            name, value = word.partition("=")[0].strip(), word.partition("=")[2]
        else:
            name, value = _kind_of(word, config), word
        if name in given or {name, *given} >= {"url", "server"}:
            what = "the server" if name in ("url", "server") else name
            raise InputError(f"two of them set {what}, but together they describe one variant. Compare one at a time.")
        given[name] = value
    return given


def request_for(
    target: str, common: dict[str, Any], own: dict[str, Any], config: Config, folder: Path | None
) -> RunRequest:
    """The benchmark with the settings of all variants, and then this variant's own. `commit` names a revision."""
    commit, common, given = (common | own).get("commit"), _without_commit(common), _without_commit(own)
    request = _request_with(given.pop("benchmark", target), common, given, config, folder)
    if commit is None:
        return request
    resources_of(request, config).require_revisions()
    if not (revision := str(commit).strip()):
        raise InputError("commit is empty. Give a hash, a branch or a tag.")
    return replace(request, commit=revision)


def _without_commit(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != "commit"}


def _request_with(
    target: str, common: dict[str, Any], given: dict[str, Any], config: Config, folder: Path | None
) -> RunRequest:
    if not (cells := config.cells(target)):
        return with_settings(expand(target, config), folder, common, given)
    if open_axes := [axis for axis in cells[0].axes if axis not in common | given]:
        raise InputError(f"{target} is a matrix. Name a cell, such as {cells[0].name}, or --set {open_axes[0]}.")
    return with_settings(replace(expand(cells[0].name, config), benchmark=target), folder, common, given)


def _kind_of(name: str, config: Config) -> str:
    servers = [*config.servers, *dict.fromkeys(each.variant_of for each in config.servers.values() if each.variant_of)]
    declared = {"environment": [*config.environments], "server": servers, "benchmark": [*config.benchmarks]}
    kinds = [kind for kind, names in declared.items() if name in names]
    if len(kinds) > 1:
        raise InputError(f"{name} names more than one of: {', '.join(kinds)}. Write {kinds[0]}={name}, for example.")
    if not kinds:
        known = [each for names in declared.values() for each in names]
        raise InputError(f"{unknown('environment, server or benchmark', name, known)} Or write KEY=VALUE.")
    return kinds[0]
