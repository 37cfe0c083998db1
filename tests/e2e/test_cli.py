"""The commands, as a user or a script runs them."""

import csv
import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from bench.cli.terminal import inert
from bench.service.ownership import find_service
from bench.suites.retrieval.starter import library_documents
from tests.support.helpers import PROGRAM, eventually, in_process, inferwatch, is_alive, serving
from tests.support.models import load, plain_greedy


def query(home, text):
    done = in_process(home, "sql", text, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def start_waiting(home, go):
    """A `run` that has started and waits for the file `go`, and the ids of the run's processes."""
    command = [*PROGRAM, "--home", home.path, "run", "stub", "--set", f"wait_for={go}", "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return process, next(line for line in process.stderr if line.startswith("Waiting as")).split()[2:]


@pytest.fixture(params=["alone", "beside a service"])
def either_way(request, home):
    with nullcontext() if request.param == "alone" else serving(home):
        yield home


def test_runs_are_stored_and_their_status_tells_a_script_what_happened(either_way):
    good = inferwatch(either_way, "run", "stub", "--json", "--commit", "abc", "--label", "pr=7")
    report = json.loads(good.stdout)
    assert (good.returncode, report["status"], report["warnings"]) == (0, "succeeded", [])
    assert report["results"][0].pop("series_id")
    assert report["results"] == [
        {"metric": "speed", "params": {}, "value": 100, "unit": "units/s", "ci_low": 97, "ci_high": 103, "n": 7}
    ]
    failed = inferwatch(either_way, "run", "stub", "--json", "--set", "then=raise")
    assert (failed.returncode, json.loads(failed.stdout)["results"]) == (1, [])
    assert "Traceback" in inferwatch(either_way, "show", json.loads(failed.stdout)["run_id"], "--log").stdout
    checked = inferwatch(either_way, "run", "stub", "--set", "speed=5")
    assert (checked.returncode, "Check FAILED" in checked.stdout) == (1, True)
    assert checked.stdout.startswith("Speed is 5.00 units/s (95% interval")
    assert json.loads(inferwatch(either_way, "show", report["run_id"], "--json").stdout)["status"] == "succeeded"
    assert query(either_way, "SELECT status, commit, labels FROM runs ORDER BY queued_at") == [
        {"status": "succeeded", "commit": "abc", "labels": {"pr": "7"}},
        {"status": "failed", "commit": None, "labels": {}},
        {"status": "succeeded", "commit": None, "labels": {}},
    ]


def test_an_interrupt_cancels_the_run(either_way):
    process, pids = start_waiting(either_way, "/never")
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0])["status"] == "cancelled"
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_service_may_start_while_a_command_runs(home, tmp_path):
    process, _ = start_waiting(home, tmp_path / "go")
    with serving(home):
        (tmp_path / "go").touch()
        assert json.loads(process.communicate()[0])["status"] == "succeeded"
        assert query(home, "SELECT value FROM results") == [{"value": 100}]


def test_commands_at_once_never_see_a_lock_error(home):
    commands = [("run", "stub"), ("sql", "FROM runs")] * 3
    with ThreadPoolExecutor(len(commands)) as pool:
        assert {done.returncode for done in pool.map(lambda command: inferwatch(home, *command), commands)} == {0}
    assert len(query(home, "FROM results")) == 3


def test_a_killed_service_leaves_no_process_and_a_command_follows_the_next_attempt(home, tmp_path):
    with serving(home) as (service, _):
        command, pids = start_waiting(home, tmp_path / "go")
        find_service(home).call("POST", "/runs", {"suite": "stub"})
        service.kill()
        eventually(lambda: not any(map(is_alive, pids)))
    assert len(query(home, "FROM runs")) == 2
    (tmp_path / "go").touch()
    with serving(home):
        output, said = command.communicate()
    assert (json.loads(output)["attempt"], "tried again as" in said, command.returncode) == (2, True, 0)
    assert [run["status"] for run in query(home, "FROM runs ORDER BY queued_at")] == ["lost", "succeeded", "succeeded"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "througput"], "Did you mean 'throughput'"),
        (["run", "stub", "--set", "speed"], "KEY=VALUE"),
        (["run", "stub", "--set", "sped=1"], "--set: unknown setting 'sped'"),
        (["run", "stub", "--set", "prompts=absent.txt"], "absent.txt: the file cannot be read"),
        (["run", "stub", "--config", "absent.toml"], "absent.toml"),
        (["sql", "SELEC 1"], "syntax error"),
        (["serve", "--service", "localhost:1"], "this machine only"),
        (["serve", "--port", "99999"], "Choose another with --port"),
    ],
)
def test_wrong_input_is_one_message_and_status_2(home, arguments, message):
    done = inferwatch(home, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_text_stays_text_in_a_terminal_and_in_a_spreadsheet(home):
    sql = "SELECT '=1+1' AS a, -2 AS b, NULL AS c, chr(27) || '[2J' AS d"
    rows = list(csv.reader(io.StringIO(inferwatch(home, "sql", sql, "--format", "csv").stdout)))
    assert rows[1][:3] == ["'=1+1", "-2", ""]
    assert inferwatch(home, "sql", sql).stdout.splitlines()[2].split() == ["=1+1", "-2", "NULL", r"\x1b[2J"]


def test_a_terminal_without_unicode_gets_escapes(home, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"caf\xe9" in inferwatch(home, "sql", "SELECT 'café' AS a").stdout


def test_a_query_may_start_with_a_comment(home):
    done = inferwatch(home, "sql", "-- the answer\nSELECT 42 AS n", "--format", "csv")
    assert done.stdout.split() == ["n", "42"]


def test_a_gate_refuses_a_config_that_does_not_exist(either_way):
    done = inferwatch(either_way, "--config", "typo.toml", "check", "stub", "--candidate", "speed=100")
    assert (done.returncode, "typo.toml" in done.stderr) == (2, True)


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "streamlit", "duckdb", "numpy", "pandas", "pydantic", "httpx", "rich"}


def printed_by(home, *arguments, **settings):
    """For the commands that load torch, which takes seconds in a new process."""
    done = in_process(home, *arguments, *(f"--set={name}={value}" for name, value in settings.items()))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "greedy"},
        {"method": "speculative", "p_min": 0},
        {"method": "lookahead", "temperature": 0.01},
        {"method": "sample", "top_k": 1, "repetition_penalty": 1},
    ],
)
def test_each_method_of_generate_reduces_to_greedy_and_streams_its_text(tiny, home, settings):
    settings = settings | {"model": tiny(), "draft": tiny(noise=0.05), "output_tokens": 8}
    answer, model = json.loads(printed_by(home, "generate", "Hi", "--json", **settings)), load(tiny())
    assert answer["token_ids"] == plain_greedy(model, model.prompt("Hi"), 8, model.end_tokens)
    assert answer["seconds"] > 0
    assert printed_by(home, "generate", "Hi", **settings) == inert(answer["text"]) + "\n"


def test_a_corpus_is_indexed_and_searched(tiny, tmp_path, home):
    documents, corpus, folder = library_documents()[:30], tmp_path / "corpus.jsonl", tmp_path / "built"
    corpus.write_text("\n".join(json.dumps(vars(document)) for document in documents))
    assert "30 URLs" in printed_by(home, "index", corpus, folder, model=tiny(), embedder=tiny("bert"), cases=2)
    first = json.loads((folder / "smoke_test.json").read_text())["cases"][0]
    (found,) = json.loads(printed_by(home, "search", first["query"], "--json", model=folder))
    assert [hit["url"] for hit in found["results"]] == first["top20"]
