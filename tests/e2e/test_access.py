"""A service that asks for a token, and what remote callers can and cannot make a worker do."""

import http.client
import json
import os
import stat
import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from bench.cli import serve
from bench.cli.main import main
from bench.config.data_dir import Home
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.service.api.routes import router
from bench.service.api.routing import ROLE
from bench.service.api.sign_ins import SignIns
from bench.service.api.tokens import Keys, load_tokens
from bench.service.http_client import HttpClient
from bench.spec.errors import InputError
from dashboard import state
from tests.e2e.test_api import UPGRADE
from tests.support import pages
from tests.support.helpers import (
    configured,
    enqueue,
    in_process,
    inferwatch,
    serving,
    started,
    store_run,
)

CONFIG = """
[benchmarks.sizes]
suite = "stub"
settings = { speed = 42 }
matrix = { size = [1, 2] }
"""

ENDPOINTS = [
    SimpleNamespace(method=min(each.methods), path=each.path, role=each.openapi_extra[ROLE])
    for each in router.routes
    if each.path != "/health"
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = Home.open(tmp_path_factory.mktemp("access") / "home")
    home.config.write_text(CONFIG)
    with serving(home, "--require-token") as (_, url):
        yield SimpleNamespace(home=home, url=url, **load_tokens(home))


@pytest.fixture
def send(served):
    def send(method, path, token=None, body=None, **headers):
        with closing(http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=60)) as connection:
            connection.request(method, path, body, headers | ({"Authorization": f"Bearer {token}"} if token else {}))
            response = connection.getresponse()
            response.text = response.read().decode(errors="replace") if response.status != 101 else ""
            return response

    return send


@pytest.fixture
def remote(served, home):
    """A command on a machine that has nothing of the service's but a token."""

    def remote(token, *arguments, **options):
        variables = os.environ | {"INFERWATCH_TOKEN": token}
        return inferwatch(home, "--service", served.url, *arguments, env=variables, **options)

    return remote


@pytest.mark.parametrize(("host", "is_required"), [("localhost", False), ("0.0.0.0", True), ("192.0.2.1", True)])
def test_any_address_but_loopback_asks_for_a_token(home, monkeypatch, host, is_required):
    monkeypatch.setattr(serve, "_choose_port", lambda *_: 0)  # nothing listens here
    monkeypatch.setattr(serve, "log_to_terminal", lambda: None)
    given = []
    main(["serve", "--host", host, "--home", str(home.path)], lambda *all: given.append(all[-1]), None)
    assert given[0].are_required == is_required


@pytest.mark.parametrize("token", [None, "a-guess"])
def test_a_stranger_gets_nothing_but_the_health_and_the_form(send, token):
    for each in ENDPOINTS:
        assert send(each.method, f"/api{each.path.format(id='x')}", token).status == 401
    for path in (
        "/metrics",
        "/api/openapi.json",
        "/",
        "/runs",
        "/_stcore/host-config",
        "/media/a.csv",
        "/api/health/../status",
    ):
        assert send("GET", path, token, **{"X-Inferwatch-Role": "owner"}).status == 401
    assert send("GET", "/_stcore/stream", token, **UPGRADE).status == 403
    assert json.loads(send("GET", "/api/health", token).text) == {"status": "ok"}


def test_a_viewer_only_reads_and_an_operator_is_no_owner(send, served):
    for each in ENDPOINTS:
        path, forged = f"/api{each.path.format(id='x')}", {"X-Inferwatch-Role": "owner"}
        assert (send(each.method, path, served.viewer, **forged).status == 403) == (each.role != "viewer")
        assert (send(each.method, path, served.operator, **forged).status == 403) == (each.role == "owner")
    reading = {(each.method, each.path) for each in ENDPOINTS if each.role == "viewer" and each.method != "GET"}
    assert reading == {("POST", path) for path in ("/compare", "/report", "/sql")}


@pytest.mark.parametrize(
    ("wanted", "given"), [("/runs?run=1", "/runs?run=1"), ("//site.example", "/"), ("/\\site", "/")]
)
def test_signing_in_opens_the_pages_and_their_socket(send, served, wanted, given):
    assert "not one of" in send("POST", "/sign-in", body="token=%ff").text
    proxied = {"Host": "bench.example", "Origin": "https://bench.example"}
    signed = send("POST", "/sign-in", body=urlencode({"token": served.viewer, "next": wanted}), **proxied)
    cookie = signed.getheader("Set-Cookie")
    assert (signed.getheader("Location"), served.viewer in cookie) == (given, False)
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    own = {"Cookie": cookie.partition(";")[0], **proxied}
    assert send("GET", "/_stcore/stream", **UPGRADE, **own).status == 101
    assert send("GET", "/_stcore/stream", **UPGRADE, **own | {"Origin": "https://site.example"}).status == 403
    assert send("POST", "/api/runs", **own).status == 403


def test_the_form_keeps_a_link_as_text(send):
    assert "<b>" not in send("GET", '/runs?run="><b>').text


def test_a_remote_command_runs_queries_and_reports(remote, served, send, tmp_path):
    cells = json.loads(remote(served.operator, "run", "sizes", "--set", "latency=3", "--json").stdout)
    assert [(cell["benchmark"], cell["results"][0]["value"]) for cell in cells] == [
        ("sizes.size-1", 42),
        ("sizes.size-2", 42),
    ]
    assert (
        remote(served.viewer, "sql", "SELECT DISTINCT trigger FROM runs", "--format", "csv").stdout == "trigger\napi\n"
    )
    assert remote(served.viewer, "report", "-o", tmp_path / "week.html").returncode == 0
    assert remote(served.viewer, "check", "--run", cells[0]["run_id"]).returncode == 3
    assert remote(served.viewer, "doctor").stdout.startswith("ok")
    families = text_string_to_metric_families(send("GET", "/metrics", served.viewer).text)
    samples = [sample for family in families for sample in family.samples]
    found = [
        (s.labels["benchmark"], s.value) for s in samples if s.name == "inferwatch_result" and s.labels["unit"] == "ms"
    ]
    assert sorted(found) == [("sizes.size-1", 3), ("sizes.size-2", 3)]
    assert {s.labels["status"]: s.value for s in samples if s.name == "inferwatch_runs"} == {"queued": 0, "running": 0}
    written = b"".join(
        path.read_bytes()
        for path in served.home.path.parent.rglob("*")
        if path.is_file() and path != served.home.tokens
    )
    assert served.operator.encode() not in written
    assert stat.S_IMODE(served.home.tokens.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("role", "arguments", "message"),
    [
        ("", ["sql", "SELECT 1"], "needs a token. Set INFERWATCH_TOKEN"),
        ("viewer", ["run", "stub"], "can only read"),
        ("operator", ["run", "stub", "--set", "prompts=/etc/hostname"], "not what the config declares"),
        ("operator", ["run", "throughput", "--set", "url=localhost:1"], "not what the config declares"),
        ("operator", ["run", "stub", "--set", "revision=a/../../b"], "must be a branch"),
        ("operator", ["run", "stub", "--set", "speed=1e12"], "at most 1,000,000,000"),
        ("operator", ["run", "stubb"], "Did you mean"),
        ("operator", ["compare", "stub", "--candidate", "prompts=/etc/hostname"], "not what the config declares"),
    ],
)
def test_a_remote_command_is_refused_with_a_reason(home, served, monkeypatch, role, arguments, message):
    monkeypatch.setenv("INFERWATCH_TOKEN", getattr(served, role, ""))
    done = in_process(home, "--service", served.url, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_large_request_is_refused(send, served):
    assert send("POST", "/api/runs", served.operator, b" " * ((1 << 20) + 1)).status == 413
    assert send("PUT", "/_stcore/upload_file/a/b", served.operator, **{"Content-Length": str(1 << 27)}).status == 413


@pytest.mark.parametrize(("method", "path"), [("PUT", "/_stcore/upload_file/a/b"), ("POST", "/api/uploads?name=a.txt")])
def test_a_viewer_cannot_upload(send, served, method, path):
    assert send(method, path, served.viewer, b"Hello").status == 403


def test_an_operator_may_name_the_file_that_they_uploaded(served, tmp_path):
    (path := tmp_path / "own.txt").write_text("Hello")
    client = HttpClient.remote(served.url, served.operator)
    assert client.run("stub", prompts=client.upload(path)).status == "succeeded"


def test_weak_or_equal_tokens_are_refused(home, monkeypatch):
    first = load_tokens(home)
    assert load_tokens(home) == first != load_tokens(home, renew=True)
    for value, message in (("short", "at least 24"), (load_tokens(home)["viewer"], "different values")):
        monkeypatch.setenv("INFERWATCH_TOKEN", value)
        with pytest.raises(InputError, match=message):
            load_tokens(home)


def test_a_viewers_pages_have_no_control_that_changes_anything(home):
    config = configured(home, '[benchmarks.a]\nsuite = "stub"\nschedule = "@yearly"')
    with started(home, config) as service:
        done = store_run(service.db, speed=1)  # whose check fails, and raises an alert
        pending = [enqueue(service, RunRequest("stub", settings={"wait_for": "/never"}), "cli") for _ in range(2)]
        views = [(name, {}) for name in pages.NAMES] + [("runs", {"run": each}) for each in (done.run_id, *pending)]

        def buttons(has_login):  # these pages get no header, which under a login is the least role
            state.bind(service, has_login=has_login)
            return {button.label for name, query in views for button in pages.page(name, **query).button}

        assert buttons(True) <= {"Run the query", "Make the report", "Download the report"}
        assert {"Cancel", "Run now", "Pause", "Acknowledge", "Exclude", "Queue the run"} <= buttons(False)


@pytest.mark.parametrize(
    ("origin", "settings", "is_confined"),
    [
        ("api", {}, False),
        ("api", {"model": "org/declared"}, False),
        ("api", {"model": "org/declared", "revision": "refs/pr/1"}, True),
        ("dashboard", {"tokenizer": "org/other"}, True),
        ("rerun", {"model": "org/other"}, True),
        ("cli", {"model": "org/other"}, False),
    ],
)
def test_which_runs_are_confined(home, origin, settings, is_confined):
    config = configured(home, '[benchmarks.a]\nsuite = "stub"\nsettings = { model = "org/declared" }')
    assert resolve(RunRequest("stub", settings=settings), config, origin).confined == is_confined


def signed_in(send, token, **headers):
    cookie = send("POST", "/sign-in", body=urlencode({"token": token}), **headers).getheader("Set-Cookie")
    return {"Cookie": cookie.partition(";")[0]}


def test_signing_out_ends_that_cookie_and_no_other(send, served):
    mine, theirs = (signed_in(send, served.operator) for _ in range(2))
    assert send("GET", "/api/backup", **mine).status == 200
    send("GET", "/sign-out", **mine)
    assert [send("GET", "/api/backup", **each).status for each in (mine, theirs)] == [401, 200]


def test_signing_in_again_ends_the_cookie_that_it_replaces(send, served):
    first = signed_in(send, served.operator)
    signed_in(send, served.viewer, **first)
    assert send("GET", "/api/status", **first).status == 401


def test_signing_out_closes_the_socket_of_an_open_tab(send, served):
    cookie = signed_in(send, served.operator)
    with connect(f"ws://{urlsplit(served.url).netloc}/_stcore/stream", additional_headers=cookie, proxy=None) as tab:
        send("GET", "/sign-out", **cookie)
        with pytest.raises(ConnectionClosed, match="1008"):
            tab.recv(60)


def test_a_restart_keeps_who_is_signed_in_and_who_is_not(home):
    before, after = (SignIns(Keys(load_tokens(home)), home.path / "sign-ins") for _ in range(2))
    stays, leaves = before.begin("viewer"), before.begin("viewer")
    before.end(leaves)
    assert (after.role_of(stays), after.role_of(leaves)) == ("viewer", None)


def test_new_tokens_end_every_sign_in(home):
    cookie = SignIns(Keys(load_tokens(home)), home.path / "sign-ins").begin("operator")
    assert SignIns(Keys(load_tokens(home, renew=True)), home.path / "sign-ins").role_of(cookie) is None


def test_a_sign_in_ends_after_30_days(home):
    sign_ins = SignIns(Keys(load_tokens(home)), home.path / "sign-ins")
    cookie = sign_ins.begin("operator")
    os.utime(next(sign_ins.folder.iterdir()), (time.time() - 31 * 86_400,) * 2)
    assert sign_ins.role_of(cookie) is None


def test_a_declared_size_over_the_limit_is_refused_before_any_body_on_every_route(send, served):
    routes = [(each.method, f"/api{each.path.format(id='x')}") for each in ENDPOINTS]
    routes += [("POST", path) for path in ("/sign-in", "/sign-out", "/api/health", "/metrics", "/api/none", "/")]
    for token in (served.operator, served.home.announced().token):
        assert {send(*route, token, **{"Content-Length": str(5 << 30)}).status for route in routes} == {413}


def test_a_body_that_declares_no_size_is_refused_at_the_limit(send, served):
    assert send("POST", "/api/sql", served.viewer, iter([b" " * (1 << 20), b" "])).status == 413
