"""Saves and removes the schedules that come from pages and the API."""

from collections.abc import Collection

from bench.config.cron import Cron
from bench.config.load import Config
from bench.config.toml_tables import NAME
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.spec.errors import InputError, NotFound, unknown
from bench.spec.needs import stated_needs
from bench.spec.registry import load_suite
from bench.spec.settings import as_json
from storage.database import Database
from storage.masking.masker import Masker, has_hash
from storage.queries import schedules
from storage.records import SavedSchedule, now

MAX_SAVED = 500


def save(db: Database, config: Config, given: SavedSchedule, workers: Collection[str] | None) -> SavedSchedule:
    """Replaces one of the same name. Whoever asks, it may name only what a page may. None: the workers are unknown."""
    _check_name(given.name, config)
    line = Cron.parse(given.schedule, config.zone).line
    _refuse_secrets(db.masker, given.settings)
    suite = load_suite(given.suite).name  # a request without one would stand for the schedule that is replaced
    spec = resolve(RunRequest(suite, given.name, given.settings, needs=given.needs), config, "dashboard")
    if workers is not None and spec.needs.worker not in ("", *workers):
        raise unknown("worker", spec.needs.worker, workers or ["(none has joined)"])
    # The address of a declared server has become its name.
    values = as_json(spec.settings)
    settings = {
        name: values[name] for name in (*given.settings, *(key for key in ("server", "baseline") if values.get(key)))
    }
    _refuse_secrets(db.masker, settings)
    checked = SavedSchedule(given.name, spec.suite, line, settings, stated_needs(spec.needs))
    with db.transaction():
        if given.name not in (names := [each.name for each in schedules.saved(db)]):
            if len(names) >= MAX_SAVED:
                raise InputError(f"at most {MAX_SAVED} schedules can be saved. Remove some, or use the config.")
            schedules.resume(db, given.name, now())  # a benchmark that has left the config may have left its pause
        schedules.save(db, checked)
    return checked


def remove(db: Database, config: Config, name: str) -> None:
    """Its runs stay. Its pause goes, unless the config now has a benchmark of that name."""
    with db.transaction():
        if name not in [each.name for each in schedules.saved(db)]:
            if config.has_taken(name):
                raise InputError(f"{name} is no saved schedule. One that the config declares is removed there.")
            raise NotFound(f"there is no saved schedule {name!r}.")
        schedules.remove(db, name)
        if not config.has_taken(name):
            schedules.resume(db, name, now())


def _check_name(name: str, config: Config) -> None:
    """The name of a server or an environment would no longer say what a comparison's variant is."""
    if not NAME.fullmatch(name):
        raise InputError(f"a name has up to 100 letters, digits, dots, dashes and underscores; got {name!r:.120}.")
    matrices = {each.variant_of for each in config.servers.values()}
    if config.has_taken(name) or name in (*config.servers, *matrices, *config.environments):
        raise InputError(f"{name} is the name of a suite, or of something in the config. Choose another.")


def _refuse_secrets(masker: Masker, settings: dict[str, object]) -> None:
    if secret := [name for name, value in masker.settings(settings).items() if has_hash(value)]:
        raise InputError(
            f"{secret[0]} holds what may be a secret, and a saved schedule stores none. Declare this benchmark in the "
            "config.",
            field=secret[0],
        )
