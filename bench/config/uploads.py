"""Input files that users hand to the service. Pages and remote callers may name these, and no other files."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from bench.config.data_dir import Home
from bench.spec.errors import InputError, RunError

MAX_BYTES = 1 << 30
_LONGEST_NAME = 80


def store(home: Home, name: str, source: BinaryIO) -> Path:
    """The folder is named after the content, so a path always means the same content, and a repeat takes no room."""
    # The end of the name is kept, since it tells the format.
    plain = re.sub(r"[^\w.-]", "_", Path(name).name, flags=re.ASCII)[-_LONGEST_NAME:].lstrip(".") or "file"
    checksum = hashlib.sha256()
    try:
        home.uploads.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.uploads) as folder:
            with (received := Path(folder, plain)).open("wb") as file:
                for piece in iter(partial(source.read, 1 << 20), b""):
                    checksum.update(piece)
                    file.write(piece)
                    if file.tell() > MAX_BYTES:
                        raise InputError(f"an upload has at most {MAX_BYTES >> 20:,} MB. Use a part of the file.")
            if lack := home.lack_of_room():
                raise RunError(f"The file was not stored: {lack}.")
            (target := home.uploads / checksum.hexdigest()[:12]).mkdir(exist_ok=True)
            return received.replace(target / plain)
    except OSError as error:
        raise RunError(f"The file could not be stored in {home.uploads} ({error.strerror}).") from None


def require_present(folder: Path | None, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if isinstance(value, str) and is_upload(folder, value) and not Path(value).exists():
            raise InputError(
                f"{name}: that upload is gone. One is removed after a run with keep_text=false, and when it is long "
                "unused. Upload the file again.",
                field=name,
            )


def is_upload(folder: Path | None, value: str) -> bool:
    """By the path's form alone, so that a caller learns nothing about other files."""
    pattern = rf"{re.escape(str(folder))}/[0-9a-f]{{12}}/[\w-][\w.-]*"
    return folder is not None and bool(re.fullmatch(pattern, value, re.ASCII))
