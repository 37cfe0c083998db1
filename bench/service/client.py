"""How a command reaches the data: through the service if one is serving it, else directly for a moment."""

import http.client
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from filelock import Timeout

from bench.service.home import Home
from bench.spec.errors import InputError, RunError

if TYPE_CHECKING:
    from storage.database import Database

WAIT_SECONDS = 120.0  # for a service that is starting or stopping, or for other commands


class ServiceGone(RunError):
    """It stopped, or another one has its port."""


@dataclass(frozen=True)
class Client:
    url: str
    token: str

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        # http.client, since urllib would send the token to any proxy that the environment names.
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=WAIT_SECONDS)) as connection:
                connection.request(method, f"/api{path}", None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ServiceGone(f"The service at {self.url} does not answer ({error}).") from error
        if response.status == 401:
            raise ServiceGone(f"The service at {self.url} was restarted.")
        if response.getheader("Content-Type") != "application/json":
            raise RunError(f"The service at {self.url} failed with HTTP {response.status}. Its output says why.")
        reply: dict[str, Any] = json.loads(content)
        if response.status != 200:
            raise (InputError if response.status < 500 else RunError)(reply["error"])
        return reply


def find_service(home: Home) -> Client | None:
    """The service, if one has the database. While it is unclear who has it, this waits."""
    with _lock_or_service(home) as client:
        return client


@contextmanager
def access(home: Home) -> Iterator["Client | Database"]:
    with _lock_or_service(home) as client:
        if client:
            yield client
        else:
            from storage.database import Database  # slow to import, and not needed beside a service

            with closing(Database(home.path)) as db:
                yield db


@contextmanager
def _lock_or_service(home: Home) -> Iterator[Client | None]:
    """None while we hold the database's lock ourselves."""
    deadline, lock = time.monotonic() + WAIT_SECONDS, home.database_lock()
    while True:
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            if client := _answering(home):
                yield client
                return
        else:
            with held:
                yield None
            return
        if time.monotonic() > deadline:
            raise RunError(f"Another Inferwatch process is holding {home.path} and does not answer. Stop it.")
        time.sleep(0.1)


def _answering(home: Home) -> Client | None:
    if not (announced := home.announced()):
        return None
    try:
        (client := Client(*announced)).call("GET", "/status")
    except RunError:
        return None
    return client
