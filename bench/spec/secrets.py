"""Finds what looks like a secret in commands and variables, to keep it out of logs and facts."""

import os
import re
from collections.abc import Iterable, Mapping

TOKEN, VIEWER_TOKEN = "INFERWATCH_TOKEN", "INFERWATCH_VIEWER_TOKEN"  # variables, which no run inherits
# The values after --api-key, HF_TOKEN= and the like, up to the next flag; variables with such names; a URL's password.
_NAME = "(?:key|token|secret|password|passwd|_pat)"
_VALUE = r"""["']?[^\s"';&|)-][^\s"';&|)]*["']?"""
_SECRET = re.compile(
    rf"{_NAME}[\"']?=({_VALUE})|--\S*{_NAME}((?:[ \t]+{_VALUE})+)|(\$\{{?\w*{_NAME}\b)|://(?:[^\s/:@]*:)?([^\s/@]+)@"
    rf"|\bBearer[ \t]+({_VALUE})",
    re.IGNORECASE,
)
_SHORTEST = 4  # masking "1" would mangle every log


def secrets_in(command: str, variables: Mapping[str, str] = os.environ) -> list[str]:
    """For a variable that the command names, its value."""
    values = [word.strip("\"'") for word in " ".join(map("".join, _SECRET.findall(command))).split()]
    found = [variables.get(value.strip("${}"), "") if value.startswith("$") else value for value in values]
    return [secret for secret in found if len(secret) >= _SHORTEST]


def is_secret_name(name: str) -> bool:
    return bool(re.search(f"{_NAME}$", name, re.IGNORECASE))


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
