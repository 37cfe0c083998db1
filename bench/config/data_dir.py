"""The data directory."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from bench.config.permissions import make_private
from bench.spec.errors import InputError

MIN_FREE_BYTES = 100 << 20
CONTENTS = {
    "inferwatch.toml": "The config, unless `--config` names another. The first start writes it.",
    "inferwatch.duckdb": "The history and the queue. Copy it with `inferwatch backup`.",
    "logs/": "A log for each run.",
    "cache/": "The starter retriever, and scratch files of retrieval runs. A rebuilt starter begins new series.",
    "cache/builds/": "Cached builds of revisions. It may be deleted while no run uses one.",
    "uploads/": "Input files that were uploaded. They are in no backup.",
    "snapshot/": "The copy of the database that SQL queries read.",
    "service.json": "The running service's address, and the owner's token. Secret.",
    "tokens.json": "The viewer and operator tokens. Secret.",
    "fleet.json": "The keys that workers trust. Secret.",
    "masking.key": "The key of the hashes that replace secrets. Secret, and in no backup: keep a copy.",
    "sign-ins/": "An empty file for each browser that is signed in. Delete them to sign everyone out.",
    "unstored/": "Space reserved for the records of runs in progress, in case the disk fills.",
    "backups/": "A copy of the database from before each migration.",
    "workers/": "On a worker, the logs of its runs in progress.",
}


def write_private(path: Path, content: object) -> None:
    """As JSON that only its owner can read, whole or not at all."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent)  # with mode 0600
    try:
        with os.fdopen(descriptor, "w") as file:
            json.dump(content, file, indent=1)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


@dataclass(frozen=True, repr=False)
class Announcement:
    """How commands on its machine reach the service."""

    url: str
    token: str
    config: str = ""  # the path of its config file


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def open(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        path = Path(given or os.environ.get("INFERWATCH_HOME") or platformdirs.user_data_path("inferwatch"))
        path = path.expanduser().resolve()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            make_private(path)
            (path / "logs").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{path} cannot be the data directory ({error.strerror}). Name another with --home."
            ) from None
        return cls(path)

    @property
    def config(self) -> Path:
        return self.path / "inferwatch.toml"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def uploads(self) -> Path:
        return self.path / "uploads"

    @property
    def fleet(self) -> Path:
        return self.path / "fleet.json"

    @property
    def tokens(self) -> Path:
        return self.path / "tokens.json"

    def worker(self, name: str) -> Path:
        """The folder of a worker that runs on this data directory."""
        return self.path / "workers" / name

    def mark_joined(self, name: str, seconds: float) -> None:
        """The mark's time is when it stops counting, so a killed worker's ends by itself."""
        with contextlib.suppress(OSError):
            (mark := self.worker(name) / "joined").touch()
            os.utime(mark, (time.time() + seconds,) * 2)

    def has_joined_worker(self) -> bool:
        return any(mark.stat().st_mtime > time.time() for mark in self.path.glob("workers/*/joined"))

    def lack_of_room(self) -> str | None:
        """Why no run should start here now."""
        if (free := shutil.disk_usage(self.path).free) < MIN_FREE_BYTES:
            return f"{self.path} has {free >> 20} MB free, and needs {MIN_FREE_BYTES >> 20}"
        return None

    def log(self, run_id: str) -> Path:
        return self.path / "logs" / f"{run_id}.log"

    def service_lock(self) -> FileLock:
        """Held by the service for its life."""
        return FileLock(self.path / "service.lock", thread_local=False)

    def database_lock(self) -> FileLock:
        """Held by whoever has the database open: the service, or a command for a moment."""
        return FileLock(self.path / "database.lock", thread_local=False)

    def announce(self, service: Announcement) -> None:
        """Tell commands where the service is, and its token, which only this folder's owner can read."""
        write_private(self._announcement, vars(service))

    def withdraw(self) -> None:
        self._announcement.unlink(missing_ok=True)

    def announced(self) -> Announcement | None:
        """A killed service leaves it behind, so it proves nothing alone."""
        try:
            content = json.loads(self._announcement.read_text())
        except (OSError, ValueError):
            return None
        return Announcement(**content)

    @property
    def _announcement(self) -> Path:
        return self.path / "service.json"
