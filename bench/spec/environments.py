"""How an environment is declared: the software that a run measures, under a name that keeps its trend."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from bench.spec import placeholders
from bench.spec.errors import InputError
from bench.spec.placeholders import CHECKOUT, COMMIT
from bench.spec.secrets import TOKEN, VIEWER_TOKEN
from bench.spec.settings import Role, as_text, setting
from storage.masking.rules import is_strict
from storage.masking.scrubber import blanked, secrets_in

USUAL_MAIN_BRANCHES = ("main", "master")
ANY_COMMIT = "HEAD"  # as main_branch: whatever is checked out counts as main
_OF_OUR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def _command(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise InputError('prepare and build are shell commands in quotes, such as "pip install .".')
    return value.strip()


@dataclass(frozen=True, kw_only=True)
class EnvironmentKeys:
    """The keys of an [environments.NAME] table, apart from `variables`."""

    python: str = setting(
        "",
        Role.FACT,
        "The interpreter for runs in process: Python 3.11 or newer, with numpy, torch and transformers. It does "
        "not need Inferwatch, and sees none of its packages. Its folder goes first on PATH. Empty: Inferwatch's own.",
    )
    prepare: str = setting(
        "",
        Role.FACT,
        "A shell command that runs before each run, in the checkout or else the config's folder. If it fails, so "
        "does the run. Its output goes to the run's log. The environment then takes one run at a time. It is skipped "
        "when a revision is named.",
        normalise=_command,
    )
    prepare_timeout_s: float = setting(
        3600.0, Role.INCIDENTAL, "The run fails if `prepare` takes longer.", minimum=1, maximum=86_400
    )
    checkout: str = setting("", Role.FACT, "A git checkout whose commit and branch are recorded.")
    main_branch: str = setting(
        "",
        Role.INCIDENTAL,
        "The checkout's branch that counts as main. Only runs on main raise alerts. Empty: main or master. "
        "`HEAD`: whatever is checked out.",
    )
    build: str = setting(
        "",
        Role.FACT,
        "A shell command that builds a revision, in a copy of the checkout. With it, any commit can be measured "
        "and bisected. The copy has no untracked files, and no submodules until this command fetches them.",
        normalise=_command,
    )
    build_timeout_s: float = setting(
        3600.0, Role.INCIDENTAL, "A build fails if it takes longer.", minimum=1, maximum=86_400
    )
    build_cache_gb: float = setting(
        50.0,
        Role.INCIDENTAL,
        "Disk space for cached builds. The least recently used go first, and the last one is always kept.",
        minimum=0,
    )
    commit_url: str = setting(
        "", Role.INCIDENTAL, "The address of a commit's diff, with `{commit}`. Empty: from the checkout's origin."
    )


@dataclass(frozen=True, kw_only=True)
class Environment(EnvironmentKeys):
    name: str = ""  # none for Inferwatch's own
    # A table of environment variables. `$NAME` in a value is the worker's own variable. They are recorded as facts,
    # with secrets masked.
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = "."  # the config's
    # The executor fills in these two, once it knows what it measures.
    tree: str = ""  # the revision's copy of the checkout
    commit: str = ""

    @property
    def interpreter(self) -> str:
        return placeholders.in_text(self.python, self._placeholders)

    @property
    def _placeholders(self) -> dict[str, str]:
        values = {CHECKOUT: self.tree or self.checkout, COMMIT: self.commit}
        return {name: value for name, value in values.items() if value}

    def command(self, declared: str) -> str:
        """A shell command of the config, with `{checkout}` and `{commit}` filled in."""
        return placeholders.in_command(declared, self._placeholders)

    def process_variables(self) -> dict[str, str]:
        """The variables that its processes get. `$NAME` in a value is the worker's variable."""
        inherited = {name: value for name, value in os.environ.items() if name not in (TOKEN, VIEWER_TOKEN)}
        if self.python:
            inherited = {name: value for name, value in inherited.items() if name not in _OF_OUR_PYTHON}
        if os.sep in self.interpreter:
            inherited["PATH"] = f"{Path(self.interpreter).parent}{os.pathsep}{inherited.get('PATH', os.defpath)}"
        own = {name: Template(value).safe_substitute(inherited) for name, value in self.variables.items()}
        return inherited | {name: placeholders.in_text(value, self._placeholders) for name, value in own.items()}

    def shares_place_with(self, other: "Environment", *, in_process: bool) -> bool:
        """Whether preparing one replaces the other's software. A server does not use Inferwatch's own Python."""
        same_python = self.python == other.python and bool(self.python or in_process)
        return self != other and (same_python or (self.checkout == other.checkout and bool(self.checkout)))

    def secrets(self, *commands: str, only_certain: bool = False) -> list[str]:
        """The secrets in its variables, inherited ones too, in its own commands and in `commands`."""
        variables = self.process_variables()
        script = "\n".join([self.prepare, self.build, *commands])
        spelt_out = {"command": Template(script).safe_substitute(variables)}  # in `--api-key $MINE`, that is a key
        found = secrets_in(spelt_out, only_certain=True)
        for values in (variables, {"command": script}):
            found += secrets_in(values, strict=True, only_certain=only_certain)
        return found

    def facts(self) -> dict[str, str]:
        """Its variables and commands. Variables in lower case are masked here, since storing would miss them."""
        commands = {"prepare": self.prepare, "build": self.build}
        stated = self.variables | {name: command for name, command in commands.items() if command}
        return {name: value if is_strict(name) else blanked(name, value, strict=True) for name, value in stated.items()}


def parse_variables(table: object) -> dict[str, str]:
    if not isinstance(table, Mapping):
        raise InputError('variables must be a table, such as { TORCH_LOGS = "recompiles" }.')
    for name, value in table.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError(f"{name!r} is no name for a variable. Use letters, digits and underscores.")
        if name == "CUDA_VISIBLE_DEVICES":
            raise InputError("Inferwatch sets CUDA_VISIBLE_DEVICES to the GPUs that a run reserves. Use gpus instead.")
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise InputError(f"the variable {name} must be text or a number.")
    return {name: as_text(value) for name, value in table.items()}
