"""Runs the git commands that read an environment's checkout. None of them changes it."""

from bench.runner.probing import output_of
from bench.spec.environments import Environment


def git(environment: Environment, *arguments: str, may_fail: bool = False) -> str:
    return git_bytes(environment, *arguments, may_fail=may_fail).decode(errors="replace").strip()


def git_bytes(environment: Environment, *arguments: str, may_fail: bool = False) -> bytes:
    read_only = "--no-optional-locks", "-c", "diff.autoRefreshIndex=false"  # `git diff` ignores the first
    command = ["git", *read_only, "-C", environment.checkout, *arguments]
    return output_of(environment, command, "Its checkout must be a git checkout with a commit.", may_fail=may_fail)


def commit_of(environment: Environment, revision: str) -> str:
    """The full hash of a branch, a tag or a short hash. Empty if the checkout has no such commit."""
    if "\0" in revision:
        return ""
    return git(environment, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", may_fail=True)
