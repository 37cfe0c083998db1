"""The series key: which results may be compared over time."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from bench.spec.settings import Role, declared
from bench.spec.suite import Suite
from storage.records import Params


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def digest_of_list(items: Iterable[object]) -> str:
    """The `digest` of a list of them, without that list or its text in memory."""
    total, encode = hashlib.sha256(b"["), json.JSONEncoder(sort_keys=True).encode
    for place, item in enumerate(items):
        total.update(f"{', ' if place else ''}{encode(item)}".encode())
    total.update(b"]")
    return total.hexdigest()[:16]


def workload_identity(
    suite: Suite[Any],
    settings: Mapping[str, Any],
    hashes: Mapping[str, str],
    hardware: str | None,
    branch: str,
) -> dict[str, Any]:
    """The series key, apart from the metric and the parameters.

    `settings` have `auto` resolved. An input's hash takes the place of the setting that gave its path.
    """
    identity = {
        name: settings[name]
        for name, declaration in declared(suite.settings).items()
        if declaration.role is Role.IDENTITY and name in settings and settings[name] != declaration.neutral
    }
    where = {"suite": suite.name, "method_version": suite.version, "hardware": hardware, "branch": branch}
    return {**identity, **hashes, **where}


def series_id(workload_id: str, metric: str, params: Params) -> str:
    return digest([workload_id, metric, params])


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The names that make two identities two workloads."""
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]
