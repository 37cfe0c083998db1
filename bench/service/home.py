"""The data directory."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from bench.spec.errors import InputError


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def open(cls, given: str | os.PathLike[str] | None = None) -> "Home":
        path = Path(given or os.environ.get("INFERWATCH_HOME") or platformdirs.user_data_path("inferwatch"))
        path = path.expanduser().resolve()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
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

    def log(self, run_id: str) -> Path:
        return self.path / "logs" / f"{run_id}.log"

    def service_lock(self) -> FileLock:
        """Held by the service for its life."""
        return FileLock(self.path / "service.lock", thread_local=False)

    def database_lock(self) -> FileLock:
        """Held by whoever has the database open: the service, or a command for a moment."""
        return FileLock(self.path / "database.lock", thread_local=False)

    def announce(self, url: str, token: str) -> None:
        """Tell commands where the service is, and its token, which only this folder's owner can read."""
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as file:  # made with mode 0600
            json.dump({"url": url, "token": token}, file)
        Path(file.name).replace(self._announcement)

    def withdraw(self) -> None:
        self._announcement.unlink(missing_ok=True)

    def announced(self) -> tuple[str, str] | None:
        """The address and the token. A killed service leaves them behind, so they prove nothing alone."""
        try:
            content = json.loads(self._announcement.read_text())
        except (OSError, ValueError):
            return None
        return content["url"], content["token"]

    @property
    def _announcement(self) -> Path:
        return self.path / "service.json"
