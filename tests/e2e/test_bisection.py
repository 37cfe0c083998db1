"""From a scheduled run to the notice that names the commit, on a repository of a small server."""

import sys

import pytest

from dashboard import state
from storage.queries import runs
from tests.support.helpers import (
    client_of,
    configured,
    ended,
    eventually,
    started,
)
from tests.support.pages import charts, page, source, text
from tests.support.receiver import receiving
from tests.support.repositories import commit, git, new_repository

NIGHTS = 6
FAST, SLOW = 0.05, 0.25  # seconds to the first token: far apart, beside the delays of a busy machine
SERVER = """
import sys
from tests.support.mock_server import MockServer
MockServer(int(sys.argv[1]), seconds={}).serve_forever()
"""
CONFIG = f"""
notify = ["env:HOOK"]
min_change = "50%"

[environments.stack]
checkout = "../code"
build = "{sys.executable} -c 'import py_compile as p; p.compile(\\"server.py\\", \\"server.pyc\\", doraise=True)'"

[servers.stack]
launch = "{sys.executable} {{checkout}}/server.pyc {{port}}"

[benchmarks.chat]
suite = "throughput"

[benchmarks.chat.settings]
server = "stack"
environment = "stack"
prompt_tokens = 16
output_tokens = 1  # so there is no time per token, whose noise could open a second incident
concurrency = 1
requests = 2
"""


def scheduled_run(service):
    """One that the other tests have not disturbed, since only that can raise an alert."""
    for _ in range(20):
        service.queue.add_scheduled(service.config.benchmarks["chat"])
        if not (run := ended(service, runs.recent(service.db, 1)[0].run_id)).disturbed:
            return run
    pytest.fail("the machine was never quiet")


def test_the_service_names_the_commit_by_itself(home, tmp_path, monkeypatch):
    code = new_repository(tmp_path / "code")
    git(code, "remote", "add", "origin", "git@git.example:team/server.git")
    commit(code, "Serve", server_py=SERVER.format(FAST))
    monkeypatch.setattr("bench.service.service.WATCH_SECONDS", 2.0)
    with receiving() as receiver:
        monkeypatch.setenv("HOOK", f"json://127.0.0.1:{receiver.server_port}/hook")
        with started(home, configured(home, CONFIG)) as service:
            for _ in range(NIGHTS):
                assert scheduled_run(service).status == "succeeded"
            commit(code, "Tidy")
            commit(code, "Tidy more")
            broken = commit(code, "Forget a bracket", server_py="print(")  # in the middle, where the search begins
            commit(code, "Mend it", server_py=SERVER.format(FAST))
            culprit = commit(code, "Wait <b>longer</b>", server_py=SERVER.format(SLOW))
            commit(code, "Tidy again")
            scheduled_run(service)
            if not client_of(service).incidents():  # after so short a history, one slow run may pass for a spike
                scheduled_run(service)

            def naming():
                return [each for each in receiver.received if f"commit: {culprit}\n" in each["message"]]

            (notice,) = eventually(naming, 300)
            state.bind(service)
            (incident,) = client_of(service).incidents()
            card = page("alerts", alert=incident.incident_id)
            kinds = [(each.kind, each.verdict) for each in client_of(service).experiments()]
    assert kinds == [("bisection", "found"), ("comparison", "worse")]
    assert "6 commits came with it" in receiver.received[0]["message"]
    assert "Wait <b>longer</b> (test)" in notice["message"].replace("\u200b", "")
    assert f"diff: https://git.example/team/server/commit/{culprit}" in notice["message"]
    assert f"skipped: {broken[:12]}" in notice["message"]
    assert (incident.state, incident.culprit.hash) == ("confirmed", culprit)
    assert "Wait <b>longer</b>" in text(card)
    assert f"/commit/{culprit}" in source(card)
    assert any(title.endswith("by revision") for title in charts(card))
