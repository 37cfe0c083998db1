import pytest

from bench.runner import revisions
from bench.spec.environments import Environment
from bench.spec.errors import InputError
from tests.support.repositories import commit, git, new_repository


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """main is a, b, a merge of `side`, and c. `fetched` is only under a pull request's ref."""
    folder = new_repository(tmp_path_factory.mktemp("history") / "code")
    at = {"a": commit(folder, "a")}
    git(folder, "switch", "-c", "side")
    at["side"] = commit(folder, "side")
    git(folder, "switch", "--detach")
    at["fetched"] = commit(folder, "fetched")
    git(folder, "update-ref", "refs/remotes/origin/pr/1", "HEAD")
    git(folder, "switch", "main")
    at["b"] = commit(folder, "b")
    git(folder, "merge", "--no-ff", "-m", "merge", "side")
    at["c"] = commit(folder, "c")
    return Environment(name="e", checkout=str(folder)), at


@pytest.mark.parametrize(("good", "line"), [("a", "a b merge c"), ("side", "side merge c")])
def test_each_commit_is_the_first_parent_of_the_next_where_it_can_be(history, good, line):
    environment, at = history
    assert [each.subject for each in revisions.between(environment, at[good], at["c"])] == line.split()


@pytest.mark.parametrize(
    ("good", "bad", "message"), [("c", "a", "Swap them"), ("a", "a", "same commit"), ("fetched", "c", "no ancestor")]
)
def test_wrong_ends_are_refused(history, good, bad, message):
    environment, at = history
    with pytest.raises(InputError, match=message):
        revisions.between(environment, at[good], at[bad])


def test_a_shallow_clone_is_refused(history, tmp_path):
    git(tmp_path, "clone", "--depth", "2", f"file://{history[0].checkout}", "clone")
    environment = Environment(name="e", checkout=str(tmp_path / "clone"))
    with pytest.raises(InputError, match="shallow"):
        revisions.checked(environment, history[1]["a"], is_trusted=True)
    with pytest.raises(InputError, match="shallow"):
        revisions.between(environment, "HEAD~1", history[1]["c"])


@pytest.mark.parametrize("revision", ["nonsense", "--all", "main:", "a b"])
def test_what_is_no_commit_is_refused(history, revision):
    with pytest.raises(InputError, match="has no commit"):
        revisions.checked(history[0], revision, is_trusted=True)


def test_a_remote_caller_names_only_commits_of_the_checkouts_own_branches(history):
    environment, at = history
    assert revisions.checked(environment, "side", is_trusted=False) == at["side"]
    assert revisions.checked(environment, "origin/pr/1", is_trusted=True) == at["fetched"]
    with pytest.raises(InputError, match="own branches"):
        revisions.checked(environment, at["fetched"], is_trusted=False)


def test_a_remote_caller_names_no_release():
    with pytest.raises(InputError, match="declared checkout"):
        revisions.checked(Environment(), "1.0", is_trusted=False)


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@github.example:team/code.git", "https://github.example/team/code/commit/{commit}"),
        ("https://me:token@git.example:8443/code/", "https://git.example:8443/code/commit/{commit}"),
        ("ssh://git@gitlab.example:22/a/b/code.git", "https://gitlab.example/a/b/code/-/commit/{commit}"),
        ("/srv/code.git", ""),
        ("file:///srv/code", ""),
        ("", ""),
    ],
)
def test_the_link_to_a_diff_follows_from_the_remote_without_its_login(remote, url):
    assert revisions.commit_url(remote) == url
