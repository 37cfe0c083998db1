"""The throughput suite against a mock server. No test has an upper limit on a time."""

import asyncio
import random
import socket
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats

from bench.engines.servers.reply import Reply
from bench.engines.servers.traffic import drive
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError, RunError
from bench.spec.events import Fact
from bench.spec.servers import Server
from bench.suites.throughput.served.profiles import poisson_arrivals
from storage.records import Detail, Sample
from tests.support.helpers import (
    NO_CONFIG,
    events_of,
    only,
    planned,
    result,
    warnings,
)
from tests.support.loads import disturbances, every, measure, resolved, steady, summary
from tests.support.mock_server import mock_server, shared


@pytest.fixture(scope="module", params=["chat", "completions"])
def loaded(request):
    """A run of three users at two prompt lengths, and its server, which waits 50 ms before each first token."""
    with mock_server(seconds=0.05) as server:
        events = measure(server, api=request.param, prompt_tokens=[40, 100], concurrency=[3], requests=6)
    return SimpleNamespace(api=request.param, server=server, events=events)


def test_a_run_reports_the_settings_that_it_resolved(loaded):
    assert resolved(loaded.events) == {"engine": "openai", "model": "mock", "api": loaded.api, "ignore_eos": True}


def test_prompts_have_their_exact_length(loaded):
    lengths = [(s.params["prompt_tokens"], s.value) for s in only(Sample, loaded.events) if s.metric == "prompt_tokens"]
    assert lengths == [(40, 40)] * 6 + [(100, 100)] * 6


def test_no_more_requests_are_open_than_there_are_users(loaded):
    assert loaded.server.most_open <= 3


def test_the_time_to_the_first_token_includes_the_servers_delay(loaded):
    assert result(loaded.events, "ttft_ms", prompt_tokens=40).value >= 50


def test_a_request_asks_for_a_greedy_reply_of_the_full_length(loaded):
    assert loaded.server.bodies[-1].items() >= {"temperature": 0, "ignore_eos": True, "max_tokens": 12}.items()


def test_our_own_tokens_are_not_put_down_to_others(loaded):
    assert Fact("others_tokens", 0) in loaded.events


def test_the_clients_machine_is_no_fact_of_a_run_on_a_server(loaded):
    assert not {"torch", "cpu", "host"} & {fact.name for fact in only(Fact, loaded.events)}


@pytest.fixture(scope="module")
def one_seed(tmp_path_factory):
    """Four runs with one seed on one server. The last two take their prompts from a file."""
    (path := tmp_path_factory.mktemp("prompts") / "own.txt").write_text("tell me all about it " * 9)
    with mock_server() as server:
        runs = [measure(server, seed=1, **more) for more in ({}, {}, {"prompts": str(path)}, {"prompts": str(path)})]
    return SimpleNamespace(prompts=server.prompts, runs=runs)


def test_no_prompt_repeats_across_requests_warm_up_or_runs_with_one_seed(one_seed):
    assert max(shared(a, b) for n, a in enumerate(one_seed.prompts) for b in one_seed.prompts[:n]) < 6
    assert all(result(events, "cached_rate").value < 0.1 for events in one_seed.runs)


def test_a_prompt_of_a_file_is_sent_whole_after_its_opening_line(one_seed):
    assert only(Detail, one_seed.runs[-1])[0].data["prompt"].endswith("\n" + "tell me all about it " * 9)


def test_prompts_of_a_file_have_no_length_among_their_parameters(one_seed):
    assert result(one_seed.runs[-1], "ttft_ms").params == {"concurrency": 2}


@pytest.fixture(scope="module")
def growing_prompts(tmp_path_factory):
    """The events of two loads with a file of ever longer prompts, on a server that cuts long ones."""
    (path := tmp_path_factory.mktemp("prompts") / "own.txt").write_text(
        "\n".join("word " * 10 * n for n in range(1, 40))
    )
    with mock_server(most_prompt_tokens=95) as server:
        return measure(server, prompts=str(path), concurrency=[1, 2])


def test_every_load_gets_the_same_prompts_of_a_file(growing_prompts):
    assert len({result(growing_prompts, "mean_prompt_tokens", concurrency=users).value for users in (1, 2)}) == 1


def test_a_prompt_that_the_server_cut_gives_a_warning(growing_prompts):
    assert "the server cut 8 prompts" in warnings(growing_prompts)


@pytest.fixture(scope="module")
def prefixed():
    """The events of the first of two runs with a shared prefix, and the last prompt of each."""
    with mock_server() as server:
        events = measure(server, shared_prefix_tokens=50, prompt_tokens=100)
        earlier = server.prompts[-1]
        measure(server, shared_prefix_tokens=50, prompt_tokens=100)
    return SimpleNamespace(events=events, last_prompts=(earlier, server.prompts[-1]))


def test_a_shared_prefix_is_cached_within_a_run(prefixed):
    assert result(prefixed.events, "cached_rate").value == pytest.approx(0.5, abs=0.03)


def test_each_run_has_a_new_shared_prefix(prefixed):
    assert shared(*prefixed.last_prompts) < 6


@pytest.mark.parametrize(
    ("behaviour", "settings", "metric", "value", "warning"),
    [
        ({"most_tokens": 17}, {"output_tokens": 128}, "mean_output_tokens", 17, "17.0 tokens on average, of 128"),
        ({"most_prompt_tokens": 2048}, {"prompt_tokens": 4000}, "mean_prompt_tokens", 2048, "counted 2,048"),
        ({"tokens_per_chunk": 4}, {}, "mean_output_tokens", 12, "tokens to a chunk"),
        ({"has_usage": False}, {}, "mean_output_tokens", 12, "Token counts are estimated"),
        ({"tokens_per_chunk": 4, "has_usage": False}, {}, "output_tokens_per_s", None, "no usable count"),
        ({"has_usage": False}, {}, "cached_rate", None, "lengths are estimated"),
        ({"tokens_per_word": 3}, {"prompt_tokens": 101}, "mean_prompt_tokens", 101, "Too small for a verdict"),
    ],
)
def test_the_servers_own_counts_are_stored_and_a_difference_is_told(behaviour, settings, metric, value, warning):
    with mock_server(**behaviour) as server:
        events = measure(server, **settings)
    assert result(events, metric).value == value
    assert warning in warnings(events)


@pytest.mark.parametrize(
    ("fault", "reason"), [("error", "out of memory"), ("cut", "before its end"), ("hang", "longer than")]
)
def test_a_few_failures_are_counted_and_left_out_of_the_latencies(fault, reason):
    with mock_server(fault=every(10, fault)) as server:
        events = measure(server, request_timeout_s=2)
    assert (result(events, "error_rate").value, result(events, "ttft_ms").n) == (0.1, 9)
    assert reason in warnings(events)
    assert Fact("others_tokens", None) in events  # what a failed request took is unknown


@pytest.fixture
def failing_server():
    """It fails 13 of 20 requests that have ignore_eos."""
    failing = every(20, "error", 13)
    with mock_server(fault=lambda body: body.get("ignore_eos") and failing(body)) as server:
        yield server


def test_many_failures_end_the_run_early_with_an_error(failing_server):
    with pytest.raises(RunError, match=r"requests failed .*no results.*ignore_eos=false"):
        measure(failing_server, requests=20)
    assert sum(body["max_tokens"] == 12 for body in failing_server.bodies) < 20


def test_ignore_eos_can_be_switched_off(failing_server):
    assert result(measure(failing_server, ignore_eos=False), "error_rate").value == 0


def test_a_strict_server_without_a_chat_template_works_with_a_url_alone():
    def refuse(path, body):
        if "ignore_eos" in body:
            return 400, "Unrecognized request argument supplied: ignore_eos"
        if "max_tokens" in body:
            return 400, "Use 'max_completion_tokens' instead."
        return (400, "you must provide a chat template") if "chat" in path else None

    with mock_server(refuse=refuse) as server:
        events = measure(server)
    assert resolved(events).items() >= {"api": "completions", "ignore_eos": False}.items()
    assert "refuses ignore_eos" in warnings(events)


def test_extra_body_adds_a_field():
    with mock_server() as server:
        measure(server, extra_body='{"top_k": 4}')
    assert server.bodies[-1]["top_k"] == 4


def test_a_null_in_extra_body_removes_a_field():
    with mock_server() as server:
        measure(server, extra_body='{"top_p": null}')
    assert "top_p" not in server.bodies[-1]


def test_requests_that_pile_up_behind_our_own_cap_are_not_blamed_on_the_server():
    with mock_server(seconds=0.1) as server:
        events = measure(server, {"max_concurrency": 1}, rate=50, requests=8, concurrency=None)
    assert server.most_open == 1
    assert "piled up behind the cap on concurrency" in warnings(events)
    assert "waited for a place under the cap" in warnings(events)


def test_the_wait_to_be_sent_counts_in_the_scheduled_latencies_and_the_limits():
    samples = [replace(each, value=300) if each.metric == "wait_ms" else each for each in steady(1, 100, 10)]
    found = summary(samples, max_ttft_ms=250)
    assert [result(found, name).value for name in ("ttft_ms", "scheduled_ttft_ms", "within_limits_rate")] == [
        100,
        400,
        0,
    ]


def test_work_that_is_not_ours_disturbs_the_run():
    with mock_server(others_tokens=30) as server:
        assert "tokens that were not ours" in disturbances(measure(server))[0]


def test_without_counters_the_work_of_others_is_unknown():
    with mock_server(others_tokens=30, has_counters=False) as server:
        assert Fact("others_tokens", None) in measure(server)


def test_without_keep_text_no_prompt_or_output_is_reported(tmp_path):
    (path := tmp_path / "own.txt").write_text("secret-prompt")
    for keep_text in (True, False):
        with mock_server(fault=every(10, "error")) as server:
            everything = str(measure(server, prompts=str(path), keep_text=keep_text))
        assert ("secret-prompt" in everything, "secret-output" in everything) == (keep_text, keep_text)
    assert "sha256:" in everything


@pytest.fixture
def keyed_server():
    """It needs a key, and shows that key among its own facts."""
    with mock_server(key="sk-right", pages={"/get_server_info": {"version": "0.5", "api_key": "sk-right"}}) as server:
        yield server


def test_a_server_that_needs_a_key_says_how_to_give_one(keyed_server):
    with pytest.raises(RunError, match="Set api_key_env"):
        measure(keyed_server)


def test_a_key_variable_that_is_not_set_is_named(keyed_server):
    with pytest.raises(RunError, match="MOCK_KEY holds no usable API key"):
        measure(keyed_server, {"api_key_env": "MOCK_KEY"})


def test_a_key_that_the_server_shows_is_in_no_event(keyed_server, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "sk-right")
    events = measure(keyed_server, {"api_key_env": "MOCK_KEY"})
    assert Fact("server_build", "0.5") in events
    assert "sk-right" not in str(events)


def test_a_key_in_the_servers_error_is_masked(keyed_server, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "sk-right")
    keyed_server.refuse = lambda *_: (500, "upstream refused sk-right")
    with pytest.raises(RunError, match=r"HTTP 500 \(“upstream refused \*\*\*”\)"):
        measure(keyed_server, {"api_key_env": "MOCK_KEY"})


@pytest.mark.parametrize(
    ("behaviour", "settings", "message"),
    [
        ({"models": ("a", "b")}, {}, "several models. Set model to one of: a, b"),
        ({}, {"model": "mok"}, "no model 'mok'. Did you mean 'mock'"),
        ({"models": ()}, {}, "lists no models"),
        ({}, {"engine": "llamacpp"}, "Set engine=openai"),
        ({}, {"prompt_tokens": 8}, "Raise prompt_tokens"),
        ({"pages": {"/v1/models": {"data": [{"id": "m", "max_model_len": 50}]}}}, {}, "at most 50 tokens"),
        ({"refuse": lambda *_: (307, "moved")}, {}, "HTTP 307"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_load(behaviour, settings, message):
    with mock_server(**behaviour) as server, pytest.raises(RunError, match=message):
        measure(server, **settings)
    assert all(body["max_tokens"] == 1 for body in server.bodies)


def test_a_server_that_is_down_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(RunError, match=f"{url} does not answer"):
            events_of("throughput", Server(name=url, url=url), url=url)


def test_arrivals_are_poisson_at_exactly_their_rate():
    times = poisson_arrivals(2001, 50, random.Random(0))
    assert (times[0], times[-1]) == pytest.approx((0, 40))
    assert scipy.stats.kstest(np.diff(times), "expon", (0, 1 / 50)).pvalue > 0.05


def test_a_client_that_stalls_knows_it():
    async def send(_request, due):
        time.sleep(0.1)  # blocks the loop, as too many chunks would
        await asyncio.sleep(0.02)
        return Reply(due, due)

    driven = asyncio.run(drive(send, ["request"] * 4, 1, max_failures=0, on_second=lambda _: None))
    assert driven.lag_ms > 50


@pytest.mark.parametrize(
    ("suite", "settings", "message"),
    [
        ("lookahead", {"url": "h:1", "depth": 2}, "depth is a setting of runs in process"),
        ("retrieval", {"url": "h:1"}, "retrieval needs the model's hidden states, which no server gives"),
        ("retrieval", {"engine": "openai"}, "hidden states, which the engine openai does not give"),
        ("throughput", {"url": "h:1", "engine": "transformers"}, "Leave engine out"),
        ("throughput", {"url": "h:1", "dtype": "float16"}, "dtype is a setting of runs in process"),
        ("throughput", {"rate": 2}, "rate is a setting of runs on a server"),
        ("throughput", {"engine": "openai"}, "give either url"),
        ("throughput", {"server": "a"}, "declares no servers"),
        ("throughput", {"url": "ftp://h"}, "http or https"),
        ("throughput", {"url": "http://me:sk-secret@h"}, "must not hold a login"),
        ("throughput", {"url": "h:1", "api_key_env": "sk-secret"}, "never the key"),
        ("throughput", {"url": "h:1", "extra_body": {"n": 9}}, "cannot set n"),
        ("throughput", {"url": "h:1", "concurrency": 8, "requests": 4}, "cannot keep 8 users busy"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_reason(suite, settings, message):
    with pytest.raises(InputError, match=message) as error:
        planned(RunRequest(suite, settings=settings), NO_CONFIG, "cli")
    assert "sk-secret" not in str(error.value)


@pytest.mark.parametrize("url", ["Host:8000", "http://host:8000/", "host:8000/v1/", "host:8000/v1/chat/completions"])
def test_every_spelling_of_an_address_is_one_series(url):
    assert (
        planned(RunRequest("throughput", settings={"url": url}), NO_CONFIG, "cli").settings["url"] == "http://host:8000"
    )
