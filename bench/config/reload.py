"""Follows the config file while the service runs."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from bench.config.load import Config, load_config
from bench.config.toml_file import read_config_text
from bench.spec.errors import InputError

log = logging.getLogger("inferwatch")

SETTLE_SECONDS = 0.3  # an editor may empty the file before it writes it, and an empty config is a valid one


class LiveConfig:
    """The last config that was valid, and what is wrong with the file if it no longer is."""

    def __init__(self, config: Config, complete: Callable[[Config], Config], apply: Callable[[Config], None]) -> None:
        """`complete` adds what the data directory holds."""
        self.config, self._complete, self._apply = complete(config), complete, apply
        self.error: str | None = None
        self._seen: str | None = config.text
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        """After this, nothing more is applied."""
        with self._lock:
            self._closed = True

    def complete_again(self) -> None:
        with self._lock:
            if not self._closed:
                self.config = self._complete(self.config)
                self._apply(self.config)

    def refresh(self) -> None:
        with self._lock:
            path = self.config.path
            if self._closed or not path or (text := _content(path)) == self._seen:
                return
            time.sleep(SETTLE_SECONDS)
            if _content(path) != text:
                return
            try:
                config = load_config(path)
            except Exception as error:  # whatever it is, it is shown, and is not tried again until the file changes
                self._seen, self.error = (
                    text,
                    str(error) if isinstance(error, InputError) else f"{path}: {error!r:.200}",
                )
                log.error("The config was not reloaded, so the one before it stays in use. %s", self.error)
                return
            self.config, self.error = self._complete(config), None
            self._apply(self.config)
            self._seen = config.text
            log.info("Reloaded %s", path)


def _content(path: Path) -> str | None:
    try:
        return read_config_text(path)
    except InputError:
        return None
