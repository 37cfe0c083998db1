"""The parts of the New run form that need the database, which knows how secrets are masked."""

from dataclasses import replace
from typing import Any

from bench.config.allowlist import require_declared
from bench.config.load import Config
from bench.scheduling.request import RunRequest
from bench.scheduling.unmasking import real_settings
from storage.database import Database


def masked(db: Database, request: RunRequest) -> RunRequest:
    """The request with hashes in place of its secrets, so that the form can show it."""
    return replace(request, settings=db.masker.settings(request.settings))


def require_allowed(db: Database, config: Config, settings_class: type, settings: dict[str, Any]) -> None:
    """Raises InputError if the settings name a file, an address or a key that the config does not declare."""
    require_declared(settings_class, real_settings(db, config, settings), config.allowed_settings, config.uploads)
