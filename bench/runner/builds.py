"""Builds a revision in a copy of the checkout, and keeps the latest builds of each environment."""

import json
import os
import shlex
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bench.runner.environment import run_command
from bench.runner.git import git
from bench.runner.gpus import Gpu
from bench.runner.logs import append
from bench.spec.environments import Environment
from bench.spec.series import digest

ROOM_FOR = 2  # more builds of the same size, which the cache leaves on the disk


@dataclass(frozen=True)
class Build:
    """The run that uses it holds the slot of the environment's builds."""

    environment: Environment  # with its tree and its commit
    folder: Path
    patch: bytes = b""  # the checkout's uncommitted changes, if it is of what is checked out

    @classmethod
    def of(cls, environment: Environment, commit: str, patch: bytes, cache_dir: Path) -> "Build":
        inputs = environment.checkout, environment.build, environment.python, environment.variables, patch.hex()
        folder = cache_dir / "builds" / digest(environment.name) / digest([commit, *inputs])
        below_root = git(environment, "rev-parse", "--show-prefix") if environment.checkout else ""
        return cls(replace(environment, tree=str(folder / "tree" / below_root), commit=commit), folder, patch)

    @property
    def _record(self) -> Path:
        """It is written last, so a build that was cut off has none. Its time is that of the build's last use."""
        return self.folder / "built.json"

    def reuse(self, log: Path) -> bool:
        """Whether it has been built already."""
        if not self._record.exists():
            return False
        self._record.touch()
        append(log, f"build | (Reused {self.environment.tree}. Its log is {self.folder / 'build.log'}.)\n".encode())
        return True

    def make(self, gpus: Sequence[Gpu], log: Path, cancel: threading.Event) -> None:
        """Raises RunError if it fails. A failure is not kept, since it may have been the network's."""
        environment, root = self.environment, self.folder / "tree"
        self._evict(keep_bytes=0)
        root.mkdir(parents=True)
        start = log.stat().st_size if log.exists() else 0
        what, command = (
            f"Building {environment.name} at {environment.commit[:12]}",
            environment.command(environment.build),
        )
        try:
            if environment.checkout:
                command = f"{self._copy_command()} && cd {shlex.quote(environment.tree)} || exit\n{command}"
            run_command(environment, command, str(root), "build", what, gpus, log, cancel)
            if cancel.is_set():
                return
            with log.open("rb") as source, (self.folder / "build.log").open("wb") as target:
                source.seek(start)
                shutil.copyfileobj(source, target)
            size = _size(self.folder)
            self._evict(keep_bytes=size)
            self._record.write_text(json.dumps({"commit": environment.commit, "bytes": size}))
        finally:
            if not self._record.exists():
                _remove(self.folder)

    def _copy_command(self) -> str:
        """A repository of its own that borrows the checkout's objects. `git worktree` would write into the user's."""
        environment, patch = self.environment, self.folder / "changes.patch"
        common = git(environment, "rev-parse", "--path-format=absolute", "--git-common-dir")
        hashes = git(environment, "rev-parse", "--show-object-format")
        source, objects = shlex.quote(common), shlex.quote(f"{common}/objects")
        steps = [
            "unset $(git rev-parse --local-env-vars)",  # as in a hook, where they name the user's repository
            f"git init --quiet --template= --object-format={hashes}",
            f"printf '%s\\n' {objects} > .git/objects/info/alternates",
            f"git fetch --quiet --update-shallow --tags {source} {environment.commit}",
        ]
        if git(environment, "config", "remote.origin.url", may_fail=True):  # for submodules and LFS
            # It may hold a token, and every user of the machine can read a command.
            steps.append(f'git config remote.origin.url "$(git --git-dir={source} config remote.origin.url)"')
        if git(environment, "config", "remote.origin.promisor", may_fail=True) == "true":  # a partial clone
            steps.append("git config remote.origin.promisor true")
        steps.append(f"git checkout --quiet --detach {environment.commit}")
        if self.patch:
            patch.write_bytes(self.patch)
            steps.append(f"git apply --whitespace=nowarn {shlex.quote(str(patch))}")
        return " && ".join(steps)

    def _evict(self, keep_bytes: int) -> None:
        """Removes what was cut off, and the builds that were used longest ago until `keep_bytes` more fit."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        sizes = {}
        for folder in self.folder.parent.iterdir():
            try:
                sizes[folder] = int(json.loads((folder / self._record.name).read_text())["bytes"])
            except (OSError, ValueError):
                if folder != self.folder or not keep_bytes:
                    _remove(folder)
        on_disk = shutil.disk_usage(self.folder.parent).free + sum(sizes.values()) - ROOM_FOR * keep_bytes
        room = min(self.environment.build_cache_gb * 1e9 - keep_bytes, on_disk)
        for folder in sorted(sizes, key=lambda each: (each / self._record.name).stat().st_mtime_ns, reverse=True):
            if (room := room - sizes[folder]) < 0:
                (folder / self._record.name).unlink()
                _remove(folder)


def _size(folder: Path) -> int:
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def _remove(folder: Path) -> None:
    """Some tools, such as Go and Bazel, leave folders that may not be written."""
    for parent, _, _ in os.walk(folder):
        with suppress(OSError):
            Path(parent).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
