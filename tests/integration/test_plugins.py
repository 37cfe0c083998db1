"""Plug-in suites that import only `inferwatch`: the example against a server, and what a run's Python offers them."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from contextlib import closing
from pathlib import Path

import numpy
import pytest

import inferwatch as iw
from bench.scheduling.request import RunRequest
from bench.service.service import Service
from bench.spec import registry
from bench.spec.events import Resolved
from bench.spec.servers import Server
from dashboard import state
from storage.queries import queue
from tests.support.helpers import (
    ROOT,
    configured,
    ended,
    enqueue,
    events_of,
    in_process,
    inferwatch,
    only,
    register_suites,
    started,
    warnings,
)
from tests.support.mock_server import mock_server
from tests.support.pages import page, press, text

EXAMPLE = ROOT / "examples" / "prefix_cache"
ON_ITS_OWN = """
from inferwatch import BaseSettings, Metric, Sample, Suite, intervals

SUITE = Suite(
    "mine", "Does it run?", 1, BaseSettings, (Metric("speed", "Speed", "", "higher", "timing", ""),),
    lambda settings, bench: [Sample("case", "arm", "speed", 3.0)],
    lambda settings, samples: [intervals.median([each.value for each in samples]).result("speed", {})],
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Registers a suite whose module is in a folder, for this process and those that it starts."""

    def register(name, source, folder):
        for path in (register_suites(tmp_path, "plugin", {name: source}), folder):
            monkeypatch.syspath_prepend(path)
            monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
        registry._entries.cache_clear()

    yield register
    registry._entries.cache_clear()


@pytest.fixture
def example(install):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((name, source),) = project["entry-points"][registry.GROUP].items()
    install(name, source, EXAMPLE)
    return name


def measure(example, server):
    return events_of(example, Server(name="mock", url=server.url), url=server.url, cases=2)


def with_model(server, work, **declared):
    bench = iw.Context(lambda _: None, server=Server(name="mock", url=server.url, **declared))
    with iw.served_model(iw.ServedSettings(url=server.url), bench) as model:
        return work(model)


def test_the_example_is_stored_under_the_model_that_the_server_serves(example, home):
    with mock_server() as server:
        done = inferwatch(home, "run", example, "--set", f"url={server.url}")
    assert done.returncode == 0, done.stderr
    stored = in_process(home, "sql", "SELECT metric, model, n FROM results ORDER BY metric", "--format", "json")
    assert json.loads(stored.stdout) == [
        {"metric": metric, "model": "mock", "n": 8} for metric in ("cache_speedup", "warm_ttft_ms")
    ]


def test_the_example_sends_each_prompt_twice(example):
    with mock_server() as server:
        measure(example, server)
    first, again, second, second_again = server.prompts[-4:]
    assert first == again != second == second_again


def test_the_engine_and_the_api_are_resolved_for_a_plug_in(example):
    with mock_server() as server:
        events = measure(example, server)
    resolved = {name: value for each in only(Resolved, events) for name, value in each.settings.items()}
    assert resolved == {"engine": "openai", "model": "mock", "api": "chat"}


def test_others_work_on_the_server_disturbs_a_plug_in(example):
    with mock_server(others_tokens=100) as server:
        assert "Disturbed: others used the server" in warnings(measure(example, server))


def test_a_suite_for_servers_asks_for_one(example):
    with pytest.raises(iw.InputError, match="give either url"):
        registry.load_suite(example).parse({})


def test_the_form_queues_a_suite_for_servers_on_a_declared_one(example, home):
    with closing(Service(home, configured(home, '[servers.mine]\nurl = "localhost:1"\n'))) as service:
        state.bind(service)
        press(page("new_run", target=example), "Queue the run")
        (queued,) = queue.pending(service.db)
    assert (queued.suite, queued.settings["server"]) == (example, "mine")


def test_the_form_says_that_a_suite_for_servers_needs_a_declared_one(example, service):
    assert "Declare one in the config" in text(page("new_run", target=example))


def test_an_answer_has_the_servers_text_and_counts():
    with mock_server() as server:
        answer = with_model(server, lambda model: model.generate("one two", 3))
    assert (answer.text, answer.finish_reason) == (" secret-output" * 3, "length")
    assert (answer.prompt_tokens, answer.output_tokens) == (7, 3)


def test_answers_come_in_the_order_of_their_prompts():
    with mock_server() as server:
        prompts = ["word " * count for count in range(1, 7)]
        answers = with_model(server, lambda model: model.generate_all(prompts, 2, concurrency=3))
    assert [each.prompt_tokens for each in answers] == [6, 7, 8, 9, 10, 11]


def test_a_request_that_fails_ends_the_run():
    def refuse(_, body):
        return (500, "no room") if "mine" in str(body["messages"]) else None

    with mock_server(refuse=refuse) as server, pytest.raises(iw.RunError, match=r"failed: HTTP 500.*no room"):
        with_model(server, lambda model: model.generate("mine", 2))


def test_a_plug_in_keeps_to_the_servers_limit_on_concurrency():
    with mock_server() as server, pytest.raises(iw.RunError, match="allows 1 to 2 requests at once"):
        with_model(server, lambda model: model.generate_all(["a"], 2, concurrency=3), max_concurrency=2)


def test_a_suite_that_is_not_for_servers_is_told_which_base_to_use():
    with (
        pytest.raises(iw.RunError, match=r"Base RunSettings on inferwatch\.ServedSettings"),
        iw.served_model(iw.RunSettings(), iw.Context(print)),
    ):
        pass


def test_a_plug_in_runs_in_a_python_that_has_numpy_alone(install, home):
    venv.create(home.path / "bare", symlinks=True)
    (site,) = home.path.glob("bare/lib/python*/site-packages")
    for path in Path(numpy.__file__).parent.parent.glob("numpy*"):
        (site / path.name).symlink_to(path)
    for folder in (site, home.path.parent):
        (folder / "on_its_own.py").write_text(ON_ITS_OWN)
    install("mine", "on_its_own:SUITE", home.path.parent)
    with started(home, configured(home, '[environments.bare]\npython = "bare/bin/python"\n')) as service:
        run = ended(service, enqueue(service, RunRequest("mine", settings={"environment": "bare"}), "cli"))
    assert (run.status, run.error) == ("succeeded", None)


def test_doctor_names_a_plug_in_that_does_not_load(install, home, tmp_path):
    (tmp_path / "broken.py").write_text("SUITE = 1 / 0")
    install("broken", "broken:SUITE", tmp_path)
    configured(home, '[benchmarks.one]\nsuite = "stub"\nsettings = { model = "none" }\n')
    assert "PROBLEM  suite broken: suite 'broken' cannot be loaded" in inferwatch(home, "doctor").stdout


def test_every_exported_name_exists():
    assert [name for name in iw.__all__ if not hasattr(iw, name)] == []


def test_importing_the_package_imports_no_library():
    code = "import sys; before = set(sys.modules); import inferwatch; print(*set(sys.modules) - before)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    packages = {name.partition(".")[0] for name in imported if not name.startswith("_")}
    assert packages - sys.stdlib_module_names == {"bench", "inferwatch", "storage"}
