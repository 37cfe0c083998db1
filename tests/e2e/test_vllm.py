"""Our figures against the truth, on vLLM's own server with a stand-in model that logs what it did.

The last tests follow scheduled runs in Chromium. They are in this file so that they share its two servers.
"""

import json
import subprocess
from contextlib import closing
from datetime import timedelta
from itertools import pairwise
from statistics import median
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from bench.engines.servers.backends.vllm import Vllm
from bench.engines.servers.counters import MetricsPage
from bench.service.ownership import find_service
from bench.spec.errors import RunError
from bench.spec.servers import Server
from bench.spec.transcripts import END
from storage.database import Database
from storage.queries import schedules
from storage.records import Check, now
from tests.e2e.test_browser import CHROMIUM, POINTS, browsing, go
from tests.integration.test_backends import facts
from tests.support.helpers import (
    PROGRAM,
    conclusions,
    details,
    events_of,
    eventually,
    in_process,
    inferwatch,
    only,
    result,
    warnings,
)
from tests.support.loads import resolved, shop_talks, write_rows
from tests.support.servers.programs import DRAFT_TOKENS, MODEL
from tests.support.servers.real import vllm_server

STEP_MS = 60  # long beside the delays of a busy machine
SMALL = {
    "throughput": {"concurrency": 2, "requests": 6, "prompt_tokens": 64, "output_tokens": 16},
    "accuracy": {"cases": 4, "output_tokens": 12},
    "lookahead": {"cases": 4, "votes": 2, "output_tokens": 12},
    "numerics": {"cases": 1, "output_tokens": 12, "batch_sizes": 1, "repeats": 2, "requests": 2, "concurrency": 2},
    "speculative": {"cases": 2, "concurrency": 1, "repeats": 2, "output_tokens": 25},
}
SCHEDULED = {
    "throughput": "server = 'plain', concurrency = 2, requests = 4, output_tokens = 8",
    "speculative": "server = 'drafting', baseline = 'plain', concurrency = 1, cases = 2, output_tokens = 8",
    "lookahead": "server = 'plain', cases = 4, votes = 2, output_tokens = 8",
    "numerics": "server = 'plain', cases = 1, output_tokens = 9, repeats = 2, requests = 2",
}
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """A server whose model has a repetition penalty and filters by default, and one that drafts."""
    defaults = tmp_path_factory.mktemp("defaults")
    (defaults / "generation_config.json").write_text('{"repetition_penalty": 1.1, "top_k": 20, "min_p": 0.1}')
    options = "--generation-config", str(defaults), "--enable-prompt-tokens-details"
    with (
        vllm_server(tmp_path_factory.mktemp("plain"), *options) as plain,
        vllm_server(tmp_path_factory.mktemp("drafting"), drafting=True) as drafting,
    ):
        yield plain, drafting


@pytest.fixture
def plain(started):
    started[0].stand_in.reset()
    return started[0]


@pytest.fixture
def drafting(started):
    started[1].stand_in.reset()
    return started[1]


def run(suite, server, baseline=None, **settings):
    first, second = (each and Server(name=each.url, url=each.url) for each in (server, baseline))
    urls = {"url": server.url} | ({"baseline_url": baseline.url} if baseline else {})
    return events_of(suite, first, second, **urls | SMALL[suite] | settings)


def measured_truths(server, suite="throughput"):
    return [each for each in server.stand_in.truths() if each.sampling["max_tokens"] == SMALL[suite]["output_tokens"]]


def assert_true_latencies(events, truths):
    """The truth starts at a request's first step, so it lacks the way to the engine and the wait for that step."""
    true_ttft, true_tpot = (median(getattr(each, name) for each in truths) for name in ("ttft_ms", "tpot_ms"))
    assert true_ttft <= result(events, "ttft_ms").value < true_ttft + 5 * true_tpot
    assert result(events, "tpot_ms").value == pytest.approx(true_tpot, rel=0.08)


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_latencies_and_counts_are_the_models_own(plain, api):
    plain.stand_in.behave(step_ms=STEP_MS)
    events = run("throughput", plain, api=api)
    truths = measured_truths(plain)
    assert_true_latencies(events, truths)
    assert [(len(each.prompt_ids), len(each.token_ids)) for each in truths] == [(64, 16)] * 6
    assert [result(events, f"mean_{name}_tokens").value for name in ("prompt", "output")] == [64, 16]


@pytest.mark.parametrize("behaviour", [{"special_first": 8}, {"special_last": 8}, {"only_special": True}], ids=str)
def test_tokens_without_text_distort_nothing(plain, behaviour):
    plain.stand_in.behave(step_ms=STEP_MS, **behaviour)
    events = run("throughput", plain)
    assert_true_latencies(events, measured_truths(plain))
    assert "proxy" not in warnings(events)


def test_tokens_without_text_are_timed_from_empty_chunks_when_a_gateway_drops_our_fields(plain):
    plain.stand_in.behave(step_ms=STEP_MS, special_first=8)
    events = run(
        "throughput", plain, extra_body={"skip_special_tokens": None, "stream_options": {"include_usage": True}}
    )
    assert_true_latencies(events, measured_truths(plain))


def test_a_drafting_server_has_its_true_time_per_token_and_is_not_taken_for_a_proxy(drafting):
    drafting.stand_in.behave(step_ms=2 * STEP_MS)
    events = run("throughput", drafting)
    true_tpot = median(each.tpot_ms for each in measured_truths(drafting))
    assert result(events, "tpot_ms").value == pytest.approx(true_tpot, rel=0.1)
    assert "proxy" not in warnings(events)


def test_the_server_is_described_and_its_counters_show_only_our_work(plain):
    events = run("throughput", plain)
    found = facts(events)
    assert found.items() >= {"server_kind": "vllm", "server_build": "0.36.0", "tp_size": 1, "others_tokens": 0}.items()
    assert found["system_fingerprint"].startswith("vllm-0.36.0-")
    assert resolved(events).items() >= {"engine": "openai", "model": MODEL}.items()


def test_the_cached_share_is_what_the_prefix_cache_held(plain):
    events = run("throughput", plain, prompt_tokens=256, shared_prefix_tokens=140)
    cached = sum(each.cached_tokens for each in measured_truths(plain))
    assert result(events, "cached_rate").value == cached / (6 * 256) >= 0.5


def test_a_system_prompt_is_cached_within_a_load_and_never_from_an_earlier_one(plain, tmp_path):
    for _ in range(2):
        plain.stand_in.reset()
        events = run("throughput", plain, prompts=shop_talks(tmp_path, size=15), concurrency=[1, 2])
        assert all(0.7 < result(events, "cached_rate", concurrency=users).value < 0.95 for users in (1, 2))
        # Of each load's warm-up, one request had to read the system prompt.
        warm_ups = [each for each in plain.stand_in.truths() if each.sampling["max_tokens"] == 8]
        assert [each.cached_tokens for each in warm_ups].count(0) >= 2


def test_a_later_turn_finds_its_conversation_in_the_cache(plain, tmp_path):
    events = run("throughput", plain, prompts=shop_talks(tmp_path, turns=3, size=8), concurrency=1)
    truths = measured_truths(plain)
    for earlier, later in [*pairwise(truths[:3]), *pairwise(truths[3:])]:
        assert later.cached_tokens > len(earlier.prompt_ids) - int(facts(events)["block_size"])
    third = truths[2::3]
    true_share = sum(each.cached_tokens for each in third) / sum(len(each.prompt_ids) for each in third)
    assert result(events, "cached_rate", turn=3).value == pytest.approx(true_share)


def test_token_ids_reach_the_model_whole(plain, tmp_path):
    run("throughput", plain, prompts=write_rows(tmp_path, [{"prompt": [504, 2606, 314]}]))
    assert [each.prompt_ids[-3:] for each in measured_truths(plain)] == [[504, 2606, 314]] * 6


def test_tools_are_taken_with_their_cache_salt(plain, tmp_path):
    tools = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
    path = write_rows(tmp_path, [{"prompt": "Do you have kale?", "tools": tools, "tool_choice": "none"}])
    assert result(run("throughput", plain, prompts=path), "error_rate").value == 0


@pytest.mark.parametrize("suite", ["throughput", "lookahead", "numerics"])
def test_no_request_inherits_the_models_penalty_or_filters(plain, suite):
    run(suite, plain)
    used = {tuple(each.sampling[name] for name in ("repetition_penalty", "min_p")) for each in plain.stand_in.truths()}
    assert used == {(1, 0)}
    assert all(each.sampling["top_k"] <= 0 for each in plain.stand_in.truths())


@pytest.mark.parametrize(("reply", "passes"), [(None, True), ("It is raining.", False)])
def test_fidelity_keeps_the_models_penalty_and_another_server_scores_the_tokens(plain, drafting, reply, passes):
    plain.stand_in.behave(reply=reply)
    servers = (Server(name=each.url, url=each.url) for each in (plain, drafting))
    events = events_of("fidelity", *servers, url=plain.url, reference="drafting", cases=2, output_tokens=8)
    assert {each.sampling["repetition_penalty"] for each in plain.stand_in.truths()} == {1.1}
    assert [each.passed for each in only(Check, events)] == [passes]
    assert result(events, "top1_agreement").value == (1 if passes else 0)
    assert (result(events, "mean_kl").value < 1e-6) == passes


def test_accuracy_is_that_of_the_models_known_answer(plain, tmp_path):
    (path := tmp_path / "own.csv").write_text("question,answer\n2+2?,4\n1+3?,4\n1+1?,2\n3+4?,7\n")
    plain.stand_in.behave(reply="The answer is 4.")
    events = run("lookahead", plain, problems=str(path))
    assert result(events, "accuracy", method="greedy").value == 0.5
    assert "No verdict on sampling" in conclusions(events)  # since that reply does not vary
    assert result(run("accuracy", plain, problems=str(path)), "accuracy").value == 0.5


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_the_end_token_is_one_step_without_text(plain, api):
    plain.stand_in.behave(reply="It is raining.")
    transcript = details(run("numerics", plain, api=api), "transcript")[0]
    assert transcript["output"] == "It is raining."
    assert [each["token"] for each in transcript["tokens"]][-2:] == [".", END]
    assert transcript["tokens"][-1]["top"][0][0] == END


def test_speedup_and_acceptance_are_the_models_own(plain, drafting):
    for server in (plain, drafting):
        server.stand_in.behave(step_ms=STEP_MS, accepted_share=0.75)
    events = run("speculative", drafting, plain)
    fast, slow = (
        [each for each in measured_truths(server, "speculative") if not each.sampling["logprobs"]]
        for server in (drafting, plain)
    )
    true_speedup = sum(each.e2e_ms for each in slow) / sum(each.e2e_ms for each in fast)
    # The client also waits for each request's way to the engine, which is the same on both.
    assert result(events, "speedup").value == pytest.approx(true_speedup, rel=0.25)
    true_acceptance = sum(each.accepted_tokens for each in fast) / sum(each.drafted_tokens for each in fast)
    assert result(events, "acceptance_rate").value == true_acceptance
    positions = [result(events, "position_acceptance", position=at + 1).value for at in range(DRAFT_TOKENS)]
    assert positions == [1, 1, 1, 0]
    assert (result(events, "identical_rate").value, [each for each in only(Check, events) if not each.passed]) == (
        1,
        [],
    )
    assert "differ in" not in warnings(events)


def test_a_baseline_that_drafts_is_refused(plain, drafting):
    with pytest.raises(RunError, match=r"baseline .* drafted"):
        run("speculative", plain, drafting, repeats=1, output_tokens=8)


def test_doctor_names_the_server_and_generates_nothing(home, plain):
    done = inferwatch(home, "doctor", "--set", f"url={plain.url}")
    assert (done.returncode, plain.stand_in.truths()) == (0, [])
    assert "kind vllm" in done.stdout


def rows(home, query):
    return json.loads(in_process(home, "sql", query, "--format=json").stdout)


def write_config(home, servers, schedule):
    declared = ["timezone = 'UTC'"]
    declared += [f"[servers.{name}]\nurl = '{server.url}'" for name, server in servers.items()]
    declared += [
        f"[benchmarks.nightly-{suite}]\nsuite = '{suite}'\nschedule = '{schedule}'\nsettings = {{ {settings} }}"
        for suite, settings in SCHEDULED.items()
    ]
    home.config.write_text("\n".join(declared))


@pytest.fixture
def servers(plain, drafting):
    return {"plain": plain, "drafting": drafting}


@needs_chromium
def test_each_suite_runs_on_its_schedule_and_lands_on_a_trend(home, servers):
    schedule = f"{(now() + timedelta(minutes=1)).minute} * * * *"  # so that each runs once
    write_config(home, servers, schedule)
    with closing(Database(home.path)) as db:  # if the service starts after that minute, it then catches up
        for suite in SCHEDULED:
            schedules.begin(db, f"nightly-{suite}", f"{schedule} UTC", now() - timedelta(minutes=1))
    with browsing(home) as page:
        service = find_service(home)

        def have_ended():
            page.wait_for_timeout(1000)
            return sum(bool(run["finished_at"]) for run in service.call("GET", "/runs")["runs"]) == len(SCHEDULED)

        eventually(have_ended, 300)
        ended = "SELECT suite, status, error FROM runs WHERE trigger = 'schedule'"
        assert {(row["suite"], row["status"], row["error"]) for row in rows(home, ended)} == {
            (suite, "succeeded", None) for suite in SCHEDULED
        }
        for suite in SCHEDULED:
            go(page, "Overview")
            page.get_by_role("link", name=f"nightly-{suite}").first.click()
            expect(page.get_by_role("heading", level=1)).to_contain_text(f"nightly-{suite}")
            page.get_by_role("link", name="Trends").last.click()
            expect(page.get_by_role("heading", level=1)).to_contain_text("Trends")
            expect(page.locator(POINTS).first).to_be_visible()


@needs_chromium
def test_each_suites_run_is_cancelled_from_its_page_and_leaves_the_server_idle(home, servers):
    write_config(home, servers, "0 2 29 2 *")
    for server in servers.values():
        server.stand_in.behave(step_ms=1500)  # so that no run ends by itself
    with browsing(home) as page:
        root = page.url
        for suite in SCHEDULED:
            page.goto(f"{root}schedules")
            page.locator(f".st-key-now-nightly-{suite} button").click()
            page.get_by_role("link", name=f"nightly-{suite}").first.click()
            eventually(lambda: any(running_on(server) for server in servers.values()))
            page.get_by_role("button", name="Cancel the run").click()
            expect(page.get_by_text("cancelled", exact=True).first).to_be_visible()
            eventually(lambda: not any(running_on(server) for server in servers.values()))
    assert rows(home, "SELECT status, count(*) AS n FROM runs GROUP BY ALL") == [{"status": "cancelled", "n": 4}]


def running_on(server):
    with build_opener(ProxyHandler({})).open(f"{server.url}/metrics", timeout=30) as page:
        return Vllm.counters_in(MetricsPage(page.read().decode())).running


def test_a_server_that_is_killed_half_way_leaves_the_finished_loads_their_results(home, plain):
    """This ends the server, so it comes last."""
    settings = [f"url={plain.url}", "concurrency=1,2,3", "requests=6", "output_tokens=16"]
    command = [*PROGRAM, "--home", home.path, "run", "throughput", "--json", *(f"--set={each}" for each in settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "concurrency 2" in line)
        plain.kill()
        report = json.loads(process.communicate(timeout=300)[0])
    assert [each["params"]["concurrency"] for each in report["results"] if each["metric"] == "ttft_ms"] == [1]
    assert (report["status"], [check["passed"] for check in report["checks"]]) == ("succeeded", [False])
