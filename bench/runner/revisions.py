"""Checks the revisions that callers name, and lists the commits between two of them."""

import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from bench.runner.checkout import is_in_own_branches
from bench.runner.git import commit_of, git
from bench.spec.environments import Environment
from bench.spec.errors import InputError
from bench.spec.placeholders import COMMIT
from storage.records import Commit

MAX_SUBJECT = 200
_RELEASE = re.compile(r"\w[\w.+:@/=!-]{0,199}", re.ASCII)
_COMMIT_PAGES = {"gitlab": "-/commit", "bitbucket": "commits"}  # by a word in the host's name. Others have "commit".


def checked(environment: Environment, revision: str, *, is_trusted: bool) -> str:
    """The commit's full hash; or without a checkout, the name of a release. Raises InputError."""
    if not environment.checkout:
        if not is_trusted:
            raise InputError(
                "pages and API callers may only name commits of a declared checkout. Use the command line on the "
                "service's machine."
            )
        if not _RELEASE.fullmatch(revision):
            raise InputError(f"{revision!r} is no name for a release. Use letters, digits and the signs .+:@/=!-_")
        return revision
    git(environment, "rev-parse", "HEAD")  # which says so if it is no checkout
    if not (commit := commit_of(environment, revision)):
        remedy = "It is a shallow clone: run `git fetch --unshallow` there" if _is_shallow(environment) else "Fetch it"
        raise InputError(f"the checkout of {environment.name} has no commit {revision!r}. {remedy}.")
    if not is_trusted and not is_in_own_branches(environment, commit):
        raise InputError(
            f"{revision!r} is in none of the checkout's own branches, and pages and API callers may name no other "
            "commit. Use the command line on the service's machine."
        )
    return commit


@dataclass(frozen=True)
class _Entry:
    parents: list[str]
    commit: Commit


def between(environment: Environment, good: str, bad: str) -> list[Commit]:
    """From the full hash `good` to `bad`, with both. Each is a parent of the next: the first parent where possible.

    So a merge counts as one commit. Raises InputError if there is no such line of commits.
    """
    if _is_shallow(environment):
        raise InputError(
            f"the checkout of {environment.name} is a shallow clone, so the commits between two are not known. Run "
            "`git fetch --unshallow` there."
        )
    if good == bad:
        raise InputError(f"the good and the bad revision are the same commit, {good[:12]}.")
    entries = _log(environment, "--ancestry-path", f"{good}..{bad}")
    if bad not in entries:
        require_order(environment, good, bad)
        base = git(environment, "merge-base", good, bad, may_fail=True)
        advice = f" Try the commit at which they part, {base[:12]}, as the good one." if base else ""
        raise InputError(f"the good revision {good[:12]} is no ancestor of the bad one, {bad[:12]}.{advice}")
    entries |= _log(environment, "--no-walk", good)
    line = [entries[bad]]
    while line[-1].commit.hash != good:
        line.append(next(entries[parent] for parent in line[-1].parents if parent in entries))
    return [each.commit for each in reversed(line)]


def require_order(environment: Environment, good: str, bad: str) -> None:
    """Raises InputError if `bad` is an ancestor of `good`. They are two different full hashes."""
    if git(environment, "merge-base", good, bad, may_fail=True) == bad:
        raise InputError(f"the good revision {good[:12]} comes after the bad one, {bad[:12]}. Swap them.")


def described(environment: Environment, revision: str) -> Commit:
    """`revision` is what `checked` gave."""
    if environment.checkout:
        return _log(environment, "--no-walk", revision)[revision].commit
    return Commit(revision, url=_declared_link(environment).replace(COMMIT, quote(revision)))


def commit_url(remote: str) -> str:
    """The address of a commit's page, with `{commit}`, from that of a remote. It has none of the remote's login."""
    if scp := re.fullmatch(r"(?:[^@/]+@)?([\w.-]+):(?!//)/?(.+)", remote):
        remote = f"ssh://{scp[1]}/{scp[2]}"
    try:
        url = urlsplit(remote)
        is_web, port = url.scheme in ("http", "https"), url.port
    except ValueError:
        return ""
    if not url.hostname or not (is_web or url.scheme in ("ssh", "git")):
        return ""
    site = f"{url.scheme}://{url.hostname}{f':{port}' if port else ''}" if is_web else f"https://{url.hostname}"
    page = next((page for word, page in _COMMIT_PAGES.items() if word in url.hostname), "commit")
    return f"{site}{url.path.rstrip('/').removesuffix('.git')}/{page}/{COMMIT}"


def _declared_link(environment: Environment) -> str:
    """Without its login, since a link is stored, shown and sent."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", environment.commit_url)


def _log(environment: Environment, *arguments: str) -> dict[str, _Entry]:
    remote = git(environment, "config", "remote.origin.url", may_fail=True)
    link = _declared_link(environment) or commit_url(remote)
    fields = "--format=%H%x00%P%x00%aN%x00%s%x00"
    entries = {}
    for line in filter(None, git(environment, "rev-list", "--no-commit-header", fields, *arguments, "--").split("\n")):
        commit, parents, author, subject, _ = line.split("\0")
        found = Commit(commit, subject[:MAX_SUBJECT], author[:MAX_SUBJECT], link.replace(COMMIT, commit))
        entries[commit] = _Entry(parents.split(), found)
    return entries


def _is_shallow(environment: Environment) -> bool:
    return git(environment, "rev-parse", "--is-shallow-repository") == "true"
