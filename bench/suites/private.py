"""Hashes in place of text, for `keep_text=false`."""

from dataclasses import replace
from typing import Any

from bench.spec.series import digest
from storage.records import Detail

_MARK = "sha256:"
_KEPT = ("error",)  # our own words, from which the suite has left out the server's


def hashed(value: object) -> str:
    """Equal for a value and for its hash, so that runs with and without text can be compared."""
    return value if isinstance(value, str) and value.startswith(_MARK) and len(value) == 23 else _MARK + digest(value)


def without_text(detail: Detail) -> Detail:
    """Every string goes, whatever its field, and token ids, which spell the text."""
    return replace(detail, data=_hide(detail.data))


def _hide(value: Any, name: str = "") -> Any:
    if name == "token_ids" or (isinstance(value, str) and name not in _KEPT):
        return hashed(value)
    if isinstance(value, dict):
        return {key: _hide(item, key) for key, item in value.items()}
    return [_hide(item) for item in value] if isinstance(value, list | tuple) else value
