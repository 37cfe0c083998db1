"""Replaces what may be secret by a keyed hash, so that a change still shows. All that is stored passes through here."""

import contextlib
import hmac
import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from storage.masking import prose
from storage.masking.names import names_work
from storage.masking.rules import Rules, is_strict
from storage.masking.shapes import BLANK, HASH, HIDDEN
from storage.records import Run

KEY_FILE = "masking.key"

# By table, each column that can hold what a user, a server or a file said, and the method of Masker that it takes.
COLUMNS = {
    "runs": {
        "settings": "settings",
        "identity": "settings",
        "labels": "facts",
        "facts": "facts",
        "warnings": "messages",
        "error": "message",
        "exclusion": "message",
        "commit": "commit",
        "branch": "name",
        "hardware": "name",
        "source": "name",
        "units": "units",
    },
    "jobs": {"job": "job"},
    "saved_schedules": {"settings": "settings"},
    "experiments": {"plan": "finding", "variants": "variants", "finding": "finding", "error": "message"},
    "series": {"params": "params", "metric": "name", "unit": "name"},
    "samples": {"params": "params"},
    "details": {"params": "params", "data": "detail"},
    "checks": {"params": "params", "message": "message"},
    "alerts": {
        "message": "message",
        "note": "message",
        "metric": "name",
        "differences": "differences",
        "cause": "message",
        "commits": "finding",
        "culprit": "finding",
    },
    "decisions": {"note": "message"},
    "deliveries": {"title": "message", "body": "message", "error": "message"},
    "imports": {"file": "name"},
}
# The fields of an experiment's plan or finding, at any depth, that hold words. Its ids and verdicts stay as they are.
_WORDED = (
    "benchmark",
    "baseline",
    "candidate",
    "at",
    "reason",
    "message",
    "warnings",
    "failed_checks",
    "error",
    "subject",
)


class Masker:
    """Masking a value a second time changes nothing."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._key_id = hmac.digest(key, b"", "sha256").hex()[:2]
        self._exact = Rules(lambda text, _: self.hash(text))
        # A fact from before there were hashes may be blanked in part, and a hash of the rest would show as a change.
        self._loose = Rules(lambda text, _: BLANK if BLANK in HASH.sub("", text) else self.hash(text))
        self._text = lru_cache(maxsize=20_000)(self._value)  # most values are the same every night

    @classmethod
    def of_folder(cls, folder: Path) -> "Masker":
        """With the data directory's key, which the first caller makes."""
        if not (path := folder / KEY_FILE).exists():
            with tempfile.NamedTemporaryFile("w", dir=folder) as file, contextlib.suppress(FileExistsError):
                file.write(os.urandom(32).hex())
                file.flush()
                os.fsync(file.fileno())
                os.link(file.name, path)
        return cls(path.read_bytes().strip())

    def row(self, table: str, row: Mapping[str, Any]) -> dict[str, Any]:
        masked = dict(row)
        for column, method in COLUMNS.get(table, {}).items():
            if masked.get(column):
                masked[column] = getattr(self, method)(masked[column])
        return masked

    def run(self, run: Run) -> Run:
        return replace(run, **self.row("runs", vars(run)))

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Different values stay different, since they may be different work."""
        return {name: self._named(name, value, True) for name, value in values.items()}

    def params(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: each if names_work(key, each) else self._named(key, each, True) for key, each in values.items()}

    def facts(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._fact(name, value) for name, value in values.items()}

    def differences(self, found: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        return {
            name: [self._fact(re.sub(r"^(setting|label) ", "", name), side) for side in sides]
            for name, sides in found.items()
        }

    def job(self, text: str) -> str:
        fields = json.loads(text)
        settings = self.settings(fields["settings"])
        return text if settings == fields["settings"] else json.dumps(fields | {"settings": settings})

    def variants(self, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self.row("runs", each) for each in requests]

    def finding(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            is_facts = name == "differences"
            return self.differences(value) if is_facts else {key: self.finding(v, key) for key, v in value.items()}
        if isinstance(value, list):
            return [self.finding(each, name) for each in value]
        return self.message(value) if isinstance(value, str) and name in _WORDED else value

    def detail(self, data: Any) -> Any:
        """Only a failure's words. Prompts and outputs must stay as they are, and `keep_text` decides about them."""
        is_failure = isinstance(data, dict) and isinstance(data.get("error"), str)
        return data | {"error": self.message(data["error"])} if is_failure else data

    def units(self, units: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        return {self.name(metric): self._named("", unit, True) for metric, unit in units.items()}

    def name(self, text: str) -> str:
        return str(self._named("", text, True))

    def commit(self, text: str) -> str:
        return str(self._named("commit", text, False))

    def message(self, text: str) -> str:
        return prose.masked(self._loose, text)

    def messages(self, texts: list[Any]) -> list[str]:
        return [self.message(str(text)) for text in texts]

    def _fact(self, name: str, value: Any) -> Any:
        if name == "packages" and isinstance(value, dict):  # a package's name says nothing of its version
            return {package: self._named("version", version, False) for package, version in value.items()}
        return self._named(name, value, False)

    def _named(self, name: str, value: Any, is_exact: bool) -> Any:
        if type(value) in (list, tuple) and all(each is None or type(each) is str for each in value):
            return list(self._text(name, tuple(value), is_exact))  # a copy, since the cache keeps the answer
        mask: Callable[[str, Any, bool], Any] = self._text if type(value) in (str, int) else self._value
        return mask(name, value, is_exact)

    def _value(self, name: str, value: Any, is_exact: bool) -> Any:
        return (self._exact if is_exact else self._loose).value(name, value, strict=is_strict(name))

    def hash(self, text: str) -> str:
        return BLANK + self._key_id + hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256").hex()[:10]


def has_hash(value: object) -> bool:
    return bool(HASH.search(str(value)))


def may_be_equal(one: str, other: str) -> bool:
    """Of two masked words. A blank may stand for anything, and so may a hash that another key made."""
    if one == other or any(BLANK in HASH.sub("", each) for each in (one, other)):
        return True
    is_one_key = bool({*HASH.findall(one)} & {*HASH.findall(other)})
    return not is_one_key and HIDDEN.sub(BLANK, one) == HIDDEN.sub(BLANK, other)
