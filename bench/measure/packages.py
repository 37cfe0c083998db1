"""The packages of the Python that runs this. As a script it prints them, in any Python from 3.8 on."""

from __future__ import annotations

import contextlib
import json
import platform
import re
from importlib import metadata


def installed() -> dict[str, str]:
    """Versions by name. One installed from git also has its commit, since nightly builds share a version."""
    found: dict[str, str] = {}
    for package in metadata.distributions():  # in the order of sys.path, so the first is the one that is imported
        # Only the headers: parsing each package's whole description would take ten times as long.
        text = (package.read_text("METADATA") or package.read_text("PKG-INFO") or "").partition("\n\n")[0]
        headers = dict(re.findall(r"^(Name|Version): *(\S+)", text, re.MULTILINE))
        if len(headers) == 2:
            name = re.sub(r"[-_.]+", "-", headers["Name"]).lower()
            found.setdefault(name, headers["Version"] + _commit(package))
    return dict(sorted(found.items()))


def _commit(package: metadata.Distribution) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return f" ({json.loads(package.read_text('direct_url.json') or '')['vcs_info']['commit_id'][:12]})"
    return ""


if __name__ == "__main__":
    print(json.dumps({"python": platform.python_version(), "packages": installed()}))
