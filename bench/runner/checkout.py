"""Reads an environment's git checkout: its commit, the age of that commit, and whether it is main."""

import hashlib
from datetime import UTC, datetime, timedelta

from bench.runner.git import commit_of, git, git_bytes
from bench.spec.environments import ANY_COMMIT, USUAL_MAIN_BRANCHES, Environment
from bench.spec.errors import InputError
from bench.spec.events import DETACHED, UNCOMMITTED, Event, Fact, Resolved
from storage.records import MAIN_BRANCH, now


def describe(environment: Environment, edits: str | None = None, revision: str = "") -> list[Event]:
    """The facts, the age and the branch of what is checked out, or else of the full hash `revision`.

    `edits` is what `uncommitted_changes` gave before the environment was prepared.
    """
    commit = revision or git(environment, "rev-parse", "HEAD")
    attached = "" if revision else git(environment, "branch", "--show-current")
    events: list[Event] = [Fact("commit", commit), Fact("checkout_branch", attached or DETACHED)]
    if changes := None if revision else uncommitted_changes(environment):
        events.append(Fact(UNCOMMITTED, changes))
    age = _age([int(each) for each in git(environment, "rev-list", "--timestamp", commit, "--").split()[::2]])
    if environment.main_branch == ANY_COMMIT:
        return [*events, Resolved(committed_at=age)]
    if attached:
        # Beside another main_branch, git's own main must not take the name that stands for the baseline.
        is_main = attached in _main_names(environment)
        branch = None if is_main else f"heads/{attached}" if attached == MAIN_BRANCH else attached
    else:
        branch = None if _is_in_main(environment, commit) else DETACHED
    return [*events, Resolved(branch=branch, committed_at=age, edits=changes and edits)]


def is_in_own_branches(environment: Environment, commit: str) -> bool:
    """Whether a local branch or main contains it. What was only fetched, such as a pull request, may be anyone's."""
    return bool(git(environment, "for-each-ref", "--contains", commit, "refs/heads")) or _is_in_main(
        environment, commit
    )


def patch(environment: Environment) -> bytes:
    """The changes to its tracked files, as `git apply` takes them whatever the user's settings for diffs are."""
    plain = "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--src-prefix=a/", "--dst-prefix=b/"
    return git_bytes(environment, "diff", *plain, "--unified=3", "--submodule=short", "--binary", "HEAD", "--")


def uncommitted_changes(environment: Environment) -> str | None:
    """A hash of the changes to its tracked files."""
    changes = patch(environment)
    return hashlib.sha256(changes).hexdigest()[:12] if changes else None


def require_commit(environment: Environment, stated: str | None) -> None:
    """Raises InputError unless the stated commit, tag or short hash is what is checked out."""
    if not stated or not environment.checkout:
        return
    if commit_of(environment, stated) != (commit := git(environment, "rev-parse", "HEAD")):
        raise InputError(
            f"the commit {stated} was given, but the checkout of {environment.name} is at {commit}, so nothing was "
            "measured. Check that commit out, leave --commit out, or give the environment a build command."
        )


def _age(dates: list[int]) -> str | None:
    """From the dates of a commit and all its ancestors, a moment that is later than that of any ancestor.

    Commit dates alone can be equal, or earlier than a parent's. The newest of them never falls, and a microsecond for
    each ancestor makes it rise. A date in the future is wrong, and is left out.
    """
    limit = now().timestamp()
    if (newest := max((each for each in dates if each <= limit), default=None)) is None:
        return None
    return (datetime.fromtimestamp(newest, UTC) + timedelta(microseconds=len(dates) - 1)).isoformat()


def _main_names(environment: Environment) -> tuple[str, ...]:
    return (environment.main_branch,) if environment.main_branch else USUAL_MAIN_BRANCHES


def _is_in_main(environment: Environment, commit: str) -> bool:
    refs = [ref for name in _main_names(environment) for ref in _refs_of(environment, name)]
    containing = git(environment, "for-each-ref", "--contains", commit, "--format=%(refname)", *refs).split()
    return bool({*refs} & {*containing})  # a pattern also matches the refs below it


def _refs_of(environment: Environment, name: str) -> list[str]:
    """The branch here, its upstream, and its copy on origin or on the only remote. A fork's main is not main."""
    remotes = git(environment, "remote").split()
    upstream = git(environment, "rev-parse", "--symbolic-full-name", f"{name}@{{upstream}}", may_fail=True)
    remote = remotes[0] if len(remotes) == 1 else "origin"
    return [f"refs/heads/{name}", f"refs/remotes/{remote}/{name}", *upstream.split()]
