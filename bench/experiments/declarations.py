"""Tells whether the servers and environments of an experiment's variants are still declared as they were."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.config.load import Config
from bench.runner.spec import Resources, typed_settings
from bench.scheduling.unmasking import real_settings
from storage.database import Database
from storage.masking.masker import Masker
from storage.records import Experiment

_LIMITS: dict[str, Any] = {"prepare_timeout_s": 0, "build_timeout_s": 0, "build_cache_gb": 0, "commit_url": ""}


def fingerprint(variants: Sequence[Resources], masker: Masker) -> str:
    """A keyed hash, since commands and variables hold secrets. Limits and hours are left out: they change no result."""
    parts = [
        (replace(each.environment, **_LIMITS), [(server.url, server.launch, server.gpus) for server in each.servers])
        for each in variants
    ]
    return masker.hash(repr(parts))


def have_changed(db: Database, experiment: Experiment, config: Config) -> bool:
    if not experiment.variants:
        return False
    settings = (typed_settings(v["suite"], real_settings(db, config, v["settings"])) for v in experiment.variants)
    return fingerprint([Resources.of(each, config) for each in settings], db.masker) != experiment.config_fingerprint
