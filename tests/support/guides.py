"""Follows a how-to page as a reader would: it saves the page's files, and runs its commands in order."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

from markdown_it import MarkdownIt

from tests.support.helpers import PROGRAM, ROOT, eventually

GUIDES = ROOT / "docs" / "how-to"
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)  # and the output that is shown under it
FILE_NAME = re.compile(r"# (\S+\.\w+)\n")


def blocks(path):
    """The language and the text of each block of code."""
    return [(token.info, token.content) for token in MarkdownIt().parse(path.read_text()) if token.type == "fence"]


class Reader:
    """`replaced` has what the reader must fill in, such as the address of a server."""

    def __init__(self, folder):
        self.folder, self.replaced = folder, {}
        (programs := folder / "bin").mkdir()
        self.variables = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "INFERWATCH_HOME": str(folder / "home"),
        }
        self.install("inferwatch", f'exec {shlex.join(PROGRAM)} "$@"')
        self.install("python", f'exec {shlex.quote(sys.executable)} "$@"')

    def install(self, name, script):
        (program := self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def follow(self, name, *expected):
        """For each command, `expected` has its exit status and a pattern.

        Both the page's output and the real one must match that pattern. A command that ends in `&` has no status.
        """
        remaining = list(expected)
        with ExitStack() as background:
            for language, text in blocks(GUIDES / f"{name}.md"):
                if file := FILE_NAME.match(text):
                    (self.folder / file[1]).write_text(self._filled_in(text))
                elif language == "sh":
                    assert self._run(text, background, "")[0] == 0
                for command, shown in COMMAND.findall(text) if language == "console" else ():
                    status, pattern = remaining.pop(0)
                    assert re.search(pattern, shown), f"The page shows other output for {command}"
                    found, output = self._run(command, background, pattern)
                    assert (found, bool(re.search(pattern, output))) == (status, True), f"{command}\n{output}"
        assert not remaining

    def _filled_in(self, text):
        for old, new in self.replaced.items():
            text = text.replace(old, new)
        return text

    def _run(self, command, background, pattern):
        log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        is_service = command.endswith("&")
        script = self._filled_in(f"exec {command[:-1]}" if is_service else command)
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-c", script], cwd=self.folder, env=os.environ | self.variables, stdout=output, stderr=output
            )
        background.callback(process.wait, 120)
        background.callback(process.terminate)
        eventually(lambda: process.poll() is not None or (is_service and re.search(pattern, log.read_text())), 300)
        return process.returncode, log.read_text()
