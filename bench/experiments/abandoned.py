"""Notices that the command which was running an experiment by itself has been killed, and lets it be resumed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from bench.config.data_dir import Home
from bench.experiments.strategy import Finished
from storage.database import Database
from storage.queries import experiments
from storage.records import Experiment


def mark_abandoned(db: Database, home: Home) -> None:
    """Ends the experiments whose command was killed."""
    for experiment in (each for each in experiments.running(db) if each.in_foreground):
        with suppress(Timeout), db.transaction(), (lock := command_lock(home, experiment)):
            if (stored := experiments.find(db, experiment.experiment_id)) and stored.status == "running":
                experiments.save(db, Finished(None, None, "lost", "Its command was killed.").applied_to(stored))
            Path(lock.lock_file).unlink(missing_ok=True)


def resumed(db: Database, planned: Experiment) -> Experiment:
    """The same experiment, if its command was killed, to go on with. Otherwise the one that was planned."""
    masked = db.masker.row("experiments", vars(planned))
    same = ("plan", "variants", "config_fingerprint", "alert_ids")
    for lost in experiments.last_lost(db, planned.kind, planned.benchmark):
        if all(getattr(lost, name) == masked[name] for name in same):
            return replace(planned, experiment_id=lost.experiment_id, queued_at=lost.queued_at)
    return planned


def command_lock(home: Home, experiment: Experiment) -> FileLock:
    """The command holds it for as long as it lives."""
    return FileLock(home.path / f"experiment-{experiment.experiment_id}.lock", blocking=False)
