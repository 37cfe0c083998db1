"""Removes old samples, details and logs, apart from those that later runs are held to. Also uploads."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.history.pins import has_pin, pinned_run
from storage.database import Database
from storage.errors import StorageError
from storage.queries import browsing, pruning, schedules
from storage.records import now

UNUSED_UPLOAD = timedelta(days=7)  # for which one that no run has named is kept


def prune(db: Database, home: Home, config: Config, days: int, *, dry_run: bool = False) -> dict[str, int]:
    """How many runs, samples and details that takes."""
    pins = (pinned_run(db, run) for run in browsing.latest(db) if has_pin(run))
    run_ids = set(pruning.prunable(db, now() - timedelta(days=days))) - {pin.run_id for pin in pins if pin}
    counts = pruning.prune(db, run_ids, dry_run=dry_run)
    for run_id in () if dry_run else run_ids:
        home.log(run_id).unlink(missing_ok=True)
    if not dry_run:
        remove_uploads(db, home, config, timedelta(days=days))
    return counts


def remove_uploads(db: Database, home: Home, config: Config, keep: timedelta | None = None) -> None:
    """Those last used with keep_text=false, over `keep` ago, or never. One that is still needed stays.

    Uploading a file again counts as a use. Nothing is raised, since the next call tries again.
    """
    with suppress(OSError, StorageError):
        if not (files := list(home.uploads.glob("*/*"))):
            return
        uses = {home.uploads / use.name: use for use in pruning.upload_uses(db)}
        stated = [*config.allowed_settings, *(each.settings for each in schedules.saved(db))]
        declared = {str(value) for settings in stated for value in settings.values()}
        for path in files:
            uploaded_at, use = datetime.fromtimestamp(path.stat().st_mtime, UTC), uses.get(path)
            if str(path) in declared or (use and use.is_needed):
                continue
            if use and use.queued_at >= uploaded_at:
                is_due = not use.keeps_text or (keep is not None and use.queued_at < now() - keep)
            else:
                is_due = uploaded_at < now() - UNUSED_UPLOAD
            if is_due:
                path.unlink()
                with suppress(OSError):  # it holds the same content under another name
                    path.parent.rmdir()
