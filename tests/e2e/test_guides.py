"""The commands and configs of the how-to pages, with mock servers and a tiny model in place of the reader's own."""

import shlex
import sys
import tomllib

import pytest

from bench.config.load import load_config
from bench.spec.common import DEFAULT_MODEL
from bench.spec.registry import GROUP
from tests.support.fleet import free_port
from tests.support.guides import GUIDES, Reader, blocks
from tests.support.helpers import ROOT, register_suites
from tests.support.mock_server import mock_server
from tests.support.repositories import commit, git, new_repository
from tests.support.servers.imitations import imitation

PYTHON = shlex.quote(sys.executable)
EXAMPLE = ROOT / "examples" / "prefix_cache"
SERVING = (None, r"Inferwatch is at http://127\.0\.0\.1:\d+")
CONFIGS = [
    pytest.param(text, id=path.stem)
    for path in sorted([*GUIDES.glob("*.md"), *GUIDES.parent.glob("*.md")])
    for language, text in blocks(path)
    if language == "toml" and "project" not in tomllib.loads(text)
]


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    with mock_server() as server:
        reader.replaced = {"localhost:8080": server.url.removeprefix("http://"), " serve ": " serve --port 0 "}
        yield reader


def mock(arguments):
    """A script that starts a mock server on the port that follows its `--port`."""
    start = f"from tests.support.mock_server import MockServer; MockServer($2, {arguments}).serve_forever()"
    return f'while [ "$1" != --port ]; do shift; done; exec {PYTHON} -c "{start}"'


@pytest.fixture
def stack(reader):
    """The reader's repository. `main` is slower than `v1.0`, and `my-change` is slower again."""
    reader.install("make", "cp serve.sh serve && chmod +x serve")
    folder = new_repository(reader.folder / "stack")
    for subject, seconds in (("Serve", 0.01), ("Wait longer", 0.1), ("Wait longer still", 0.3)):
        if subject == "Wait longer still":
            git(folder, "checkout", "-b", "my-change")
        commit(folder, subject, **{"serve.sh": f"#!/bin/sh\n{mock(f'seconds={seconds}')}"})
    git(folder, "tag", "v1.0", "main^")


def test_every_guide_is_followed_here():
    assert {f"test_{path.stem.replace('-', '_')}" for path in GUIDES.iterdir()} <= globals().keys()


@pytest.mark.parametrize("text", CONFIGS)
def test_each_config_in_the_manual_loads(text, tmp_path):
    (path := tmp_path / "inferwatch.toml").write_text(text)
    config, declared = load_config(path), tomllib.loads(text)
    assert len(config.benchmarks) >= len(declared.get("benchmarks", ()))
    assert len(config.servers) >= len(declared.get("servers", ()))


def test_watch_a_server(reader):
    reader.follow("watch-a-server", (0, "ok +server prod"), (0, "The best output speed is"), SERVING)


def test_find_capacity(reader):
    with imitation("tgi", most_running=2, step_s=0.0005) as server:
        reader.replaced["localhost:8080"] = f"127.0.0.1:{server.server_port}"
        reader.follow("find-capacity", (0, r"The capacity at prompt tokens 32 is \d+ user"))


def test_replay_traffic(reader):
    reader.follow("replay-traffic", (0, "concurrency 1, turn 2"), (0, "Replayed 4 of the trace's 4 requests"))


def test_gate_a_pull_request(reader, stack):
    reader.follow("gate-a-pull-request", (1, "### `chat`: worse"))


def test_find_the_commit(reader, stack):
    reader.follow("find-the-commit", (0, "chat: found\nThe cause is"))


def test_choose_a_quantisation(reader, tiny):
    reader.install("llama-server", mock("has_usage=False, has_logprobs=False"))
    reader.replaced |= {DEFAULT_MODEL: str(tiny()), "--max-rounds 5": "--max-rounds 2", "cases = 8": "cases = 2"}
    reader.follow("choose-a-quantisation", (0, r"Option +server=smol.f16 +server=smol.Q8_0 +server=smol.Q4_0"))
    assert "<svg" in (reader.folder / "choice.html").read_text()


def test_speculative_decoding(reader, tiny):
    drafts = """case "$*" in *--spec-type*) drafts="'timings'" ;; *) drafts=None ;; esac"""
    reader.install("llama-server", f"{drafts}\n{mock('drafts=$drafts')}")
    reader.replaced[DEFAULT_MODEL] = str(tiny())
    reader.follow("speculative-decoding", (0, r"Speedup \(×\).*\nAcceptance"), (0, r"n draft \d"))


def test_add_a_worker(reader):
    reader.replaced["bench.example.com"] = f"127.0.0.1:{free_port()}"
    reader.replaced["--name gpu-1"] = "--name gpu-1 --home other-machine"
    joined = [(0, "worker-credentials.json"), SERVING, (None, "Joined as gpu-1"), (0, "gpu-1 +idle")]
    reader.follow("add-a-worker", *joined, (0, "Output speed is"))


def test_python(reader):
    reader.follow("python", (0, r"succeeded\n +params +tokens_per_s\n0 .*\n1 .*\n0 open incidents"))


def test_write_a_suite(reader):
    """`.ci/installed` installs the example with the real pip. Here the page's own code and entry point are used."""
    (_, code), (_, project), _ = blocks(GUIDES / "write-a-suite.md")
    assert code == (EXAMPLE / "prefix_cache.py").read_text()
    shown, whole = (tomllib.loads(text)["project"] for text in (project, (EXAMPLE / "pyproject.toml").read_text()))
    assert shown.items() <= whole.items()
    site = register_suites(reader.folder, "example", shown["entry-points"][GROUP])
    reader.install("pip", f'cp {shlex.quote(str(ROOT))}/"$2"/*.py site')
    reader.variables["PYTHONPATH"] = f"{site}:{ROOT}"
    reader.follow("write-a-suite", (0, ""), (0, "First token, warm is"))
