"""Runs at a revision of an environment."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import inferwatch
from bench.config.data_dir import Home
from bench.runner.build_lock import machine_for
from bench.spec.errors import InputError
from tests.support.helpers import configured, eventually
from tests.support.repositories import commit, git, new_repository

# Python imports sitecustomize from PYTHONPATH, so the build's output decides the stub's speed.
STARTUP = "import os; os.environ['STUB_FACTOR'] = '{}'"
CONFIG = """
[environments.e]
checkout = "../code"
build = "cp source.py {checkout}/sitecustomize.py && echo {commit} | tee -a $BUILT"
variables = { PYTHONPATH = "{checkout}:$PYTHONPATH", BUILT = "FOLDER/built" }
"""


@pytest.fixture
def home(tmp_path):
    return Home.open(tmp_path / "it's a home")


@pytest.fixture
def code(tmp_path):
    folder = new_repository(tmp_path / "code")
    for factor in (1, 2):
        commit(folder, f"Factor {factor}", source_py=STARTUP.format(factor))
    return folder


def client_with(home, more="", config=CONFIG):
    configured(home, config.replace("FOLDER", str(home.path.parent)) + more)
    return inferwatch.connect(home=home.path)


def speed(client, revision=None):
    run = client.run("stub", environment="e", commit=revision)
    assert run.status == "succeeded", run.error
    return run.results[0].value


def built(home):
    return (home.path.parent / "built").read_text().split()


def test_each_revision_is_built_once_and_the_checkout_is_not_touched(home, code):
    os.utime(code / "source.py", (1, 1))  # at which git would like to refresh its index
    git(code, "remote", "add", "origin", "https://git.example/code.git")
    files = {path: path.stat().st_mtime_ns for path in code.rglob("*")}
    client = client_with(home)
    assert [speed(client, each) for each in ("main~1", None, "main~1", "main")] == [100, 200, 100, 200]
    assert {path: path.stat().st_mtime_ns for path in code.rglob("*")} == files
    assert built(home) == git(code, "rev-list", "--reverse", "main").split()
    assert (
        git(next(home.cache.glob("builds/*/*/tree")), "remote", "get-url", "origin") == "https://git.example/code.git"
    )


def test_a_run_without_a_revision_builds_the_uncommitted_changes_too(home, code):
    (code / "source.py").write_text(STARTUP.format(3))
    assert (speed(client := client_with(home)), speed(client, "main")) == (300, 200)


def test_builds_beyond_the_limit_are_removed(home, code):
    client = client_with(home, "build_cache_gb = 0")
    assert [speed(client, each) for each in ("main~1", "main")] == [100, 200]
    assert len(list(home.cache.glob("builds/*/*"))) == 1


@pytest.mark.parametrize(
    ("command", "message"), [("echo no compiler; false", "Its log ends:\nno compiler"), ("sleep 60", "build_timeout_s")]
)
def test_a_build_that_fails_says_why_and_leaves_nothing(home, code, command, message):
    client = client_with(home, "build_timeout_s = 2", CONFIG.replace("cp source.py", f"{command} && cp source.py"))
    assert message in client.run("stub", environment="e").error
    assert list(home.cache.glob("builds/*/*")) == []


def test_two_commits_are_compared(home, code):
    found = client_with(home).compare(
        "stub", baseline="commit=main", candidate="commit=main~1", environment="e", max_pairs=2
    )
    assert (found.verdict, list(found.differences)) == ("worse", ["commit"])


@pytest.mark.parametrize(
    ("config", "message"),
    [(CONFIG.replace("build =", "# "), "has no build command"), (CONFIG.replace("{checkout}:", ""), "depends on")],
)
def test_commits_are_not_compared_if_both_would_run_the_same_code(home, code, config, message):
    with pytest.raises(InputError, match=message):
        client_with(home, config=config).compare("stub", baseline="commit=main~1", environment="e")


def test_releases_are_bisected_without_a_checkout(home):
    client = client_with(home, config='[environments.e]\nvariables = { STUB_FACTOR = "{commit}" }')
    found = client.bisect("stub", revisions=["1", "1.0", "0.05", "0.050"], max_runs=8, environment="e")
    assert (found.candidates, found.builds) == (["0.05"], 0)
    assert client.sql("SELECT DISTINCT trigger, is_point FROM runs JOIN results USING (run_id)").values.tolist() == [
        ["bisection", False]
    ]


@pytest.mark.parametrize("is_build_first", [True, False])
def test_a_build_and_a_timing_wait_for_each_other(is_build_first):
    waits, never = [], threading.Event()

    def second():
        with machine_for(building=not is_build_first, cancel=never, on_progress=waits.append):
            return "went ahead"

    with ThreadPoolExecutor(1) as pool:
        with machine_for(building=is_build_first, cancel=never, on_progress=waits.append):
            later = pool.submit(second)
            eventually(lambda: waits)
            assert not later.done()
        assert later.result() == "went ahead"
